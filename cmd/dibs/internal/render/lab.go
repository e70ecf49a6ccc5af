package render

import (
	"cmp"
	"fmt"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
)

// Lab lists the members, and says how many failures the lab survives.
func Lab(lab protocol.Lab, style Style) string {
	if lab.Store == protocol.OwnStore {
		return Text(lab.Members[0].Name) + " is in no lab\n" + indented(lab.Notices)
	}
	t := newTable(1, "BOX", "STATE", "ROLE", "ADDRESS", "VERSION", "")
	for _, m := range lab.Members {
		role, self := string(m.Role), ""
		if m.Leader {
			role += ", leader"
		}
		if m.NeverVote {
			role += ", never votes"
		}
		if m.Self {
			self = "this box"
		}
		if t.add(m.Name, string(m.State), role, *cmp.Or(m.Address, new("")), m.Release, self); m.Problem != "" {
			t.note(m.Problem)
		}
	}
	return t.render(style) + "\n" + resilience(lab) + "\n" + indented(lab.Notices)
}

func resilience(lab protocol.Lab) string {
	switch {
	case !lab.Quorum:
		return "This box cannot use the lab's store."
	case lab.Survives == nil:
		return "The store is an external etcd, which decides how many failures the lab survives."
	case *lab.Survives == 1:
		return "The lab survives 1 failure among its voters."
	default:
		return fmt.Sprintf("The lab survives %d failures among its voters.", *lab.Survives)
	}
}
