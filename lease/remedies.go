package lease

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// An agent does what a remedy says. So none ends or hides work that may be somebody's, and one that is safe only with its owner's word says to get that first.

// A display or a small service stays within these. More is likely to be somebody's run.
const largestService, largestIdle MiB = 1024, 4096

// generalPrograms run anybody's work, so their names say nothing of it.
var generalPrograms = []string{"?", "python", "pypy", "ipython", "jupyter", "pt_", "ray", "vllm", "torchrun", "julia", "java", "node", "ruby", "perl", "matlab", "rsession", "rscript", "a.out", "main", "nvidia-cuda-mps"}

func busyRemedies(s *spot, now time.Time) []string {
	const unseen = "it may be work in a container, or on the Windows side of WSL; wait for it, or ask the box's other users"
	if len(s.usage.uses) == 0 {
		used := max(s.usage.unexplained, orZero(s.Reading.Used))
		if used > largestIdle {
			return []string{unseen}
		}
		return []string{unseen, fmt.Sprintf(`if the card always shows that much with no work on it, have the box's administrator set gpu.idle_memory: ["%s=%dM"] in the config, then:  dibs stop`, s.Card.Index, (used/1024+1)*1024)}
	}
	use := s.usage.uses[0]
	program := strings.ToLower(use.Program)
	remedies := []string{"wait for it, or ask the box's other users whose it is"}
	if use.User != "" {
		remedies = []string{fmt.Sprintf("wait for it, or ask %s how long it will take", use.User), fmt.Sprintf("if you started it, hold the card for it:  dibs reserve --pid %d", use.PID)}
	}
	general := len(program) < 2 || slices.ContainsFunc(generalPrograms, func(name string) bool { return strings.HasPrefix(program, name) })
	small := use.Memory != nil && *use.Memory <= largestService
	lasting := !use.Since.IsZero() && now.Sub(use.Since) > 24*time.Hour
	switch {
	case s.Models.State == NoRuntime && (strings.HasPrefix(program, "ollama") || strings.HasPrefix(program, "llama-server")):
		return append(remedies, "if that is Ollama, and lanes are to take turns with its model loaded, set runtime.ollama: http://127.0.0.1:11434 in the config, then:  dibs stop")
	case !general && small && lasting && use.Hold == "":
		return append(remedies, fmt.Sprintf("if its owner says that it is a service, have the box's administrator add %q to gpu.exempt in the config, then:  dibs stop", use.Program))
	default:
		return remedies
	}
}

const besideRemedy = "only if its owner has agreed to share the card, which can crash both:  dibs run --despite-busy -- ..."
