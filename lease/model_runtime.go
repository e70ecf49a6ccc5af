package lease

import "time"

// ModelState is what a model runtime, such as Ollama, says of the GPU.
type ModelState int

// A runtime that does not answer has not said that no model is loaded.
const (
	NoRuntime ModelState = iota
	NoAnswer
	ModelLoaded
	NoModel
)

// Models is a runtime's last answer.
type Models struct {
	State           ModelState
	Asked, Answered time.Time
	// Detail names the loaded models, or says why there was no answer.
	Detail string
}

// mayBeLoaded is false only if there is no runtime, or it has said so.
func (m Models) mayBeLoaded() bool { return m.State == NoAnswer || m.State == ModelLoaded }

func (m Models) String() string {
	switch m.State {
	case NoAnswer:
		return "the runtime does not answer: " + m.Detail
	case ModelLoaded:
		return "the runtime has " + m.Detail + " loaded"
	case NoModel:
		return "the runtime has no model loaded"
	default:
		return "no runtime is configured"
	}
}
