package lease

import (
	"runtime"
	"strings"
)

// HoldVariable names a command's hold. It also marks the command's descendants.
const HoldVariable = "DIBS_HOLD"

// Variable is one change to a command's environment. An empty Value unsets it, unless Blank is set.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Blank bool   `json:"blank,omitempty"`
}

// Environment returns the changes that confine a command to its cards.
// Devices are named by index unless byUUID is set or a card is a MIG slice, which has no index.
func Environment(id HoldID, cards []Card, byUUID bool) []Variable {
	if len(cards) == 0 {
		return RemoteEnvironment(id, nil)
	}
	for _, card := range cards {
		byUUID = byUUID || card.Parent != ""
	}
	var cuda, hip []string
	for _, card := range cards {
		device := card.Device
		if byUUID && card.DeviceUUID != "" {
			device = card.DeviceUUID
		}
		if card.Vendor == AMD {
			hip = append(hip, device)
		} else {
			cuda = append(cuda, device)
		}
	}

	env := append(naming(id, cards), Variable{Name: "CUDA_VISIBLE_DEVICES", Value: strings.Join(cuda, ",")})
	if cuda != nil {
		env = append(env, Variable{Name: "CUDA_DEVICE_ORDER", Value: "PCI_BUS_ID"})
	}
	if hip != nil {
		// ROCR_VISIBLE_DEVICES would filter first, and HIP's indices would then count what is left.
		env = append(env, Variable{Name: "HIP_VISIBLE_DEVICES", Value: strings.Join(hip, ",")}, Variable{Name: "ROCR_VISIBLE_DEVICES"})
	}
	return env
}

// RemoteEnvironment is for a command whose cards are on another box, or that has none. It hides every local
// card: an index would name one that somebody else may hold, and no variable would show them all.
func RemoteEnvironment(id HoldID, cards []Card) []Variable {
	none := Variable{Name: "CUDA_VISIBLE_DEVICES", Blank: true}
	// To most Windows programs an empty variable is none at all.
	if runtime.GOOS == "windows" {
		none = Variable{Name: none.Name, Value: "-1"}
	}
	return append(naming(id, cards), none, Variable{Name: "HIP_VISIBLE_DEVICES", Value: "-1"})
}

func naming(id HoldID, cards []Card) []Variable {
	return []Variable{{Name: HoldVariable, Value: string(id)}, {Name: "DIBS_GPUS", Value: CardIDs(cards)}}
}
