package lease

import "strings"

// HoldVariable names a command's hold. It also marks the command's descendants.
const HoldVariable = "DIBS_HOLD"

// Variable is one change to a command's environment. An empty Value unsets it.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Environment returns the changes that confine a command to its cards.
// Devices are named by index unless byUUID is set or a card is a MIG slice, which has no index.
func Environment(id HoldID, cards []Card, byUUID bool) []Variable {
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

	env := []Variable{{HoldVariable, string(id)}, {"DIBS_GPUS", CardIDs(cards)}, {"CUDA_VISIBLE_DEVICES", strings.Join(cuda, ",")}}
	if cuda != nil {
		env = append(env, Variable{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"})
	}
	if hip != nil {
		// ROCR_VISIBLE_DEVICES would filter first, and HIP's indices would then count what is left.
		env = append(env, Variable{"HIP_VISIBLE_DEVICES", strings.Join(hip, ",")}, Variable{Name: "ROCR_VISIBLE_DEVICES"})
	}
	return env
}
