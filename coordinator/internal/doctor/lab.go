package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

func examineLab(members *protocol.Lab) []protocol.Finding {
	if members.Store == protocol.OwnStore || !members.Quorum {
		return nil
	}
	f := describe.Finding("lab", protocol.Fine, fmt.Sprintf("all %d boxes answer", len(members.Members)))
	var ailing []string
	for _, m := range members.Members {
		if m.Problem != "" || m.State != protocol.BoxUp {
			ailing = append(ailing, m.Name+": "+cmp.Or(m.Problem, string(m.State)))
		}
	}
	if len(ailing) > 0 {
		f = describe.Finding("lab", protocol.Warning, strings.Join(ailing, "; "), "to see the voters:  dibs lab members")
	}
	return []protocol.Finding{f}
}

// examineReleases names the boxes that can do less than this one.
func examineReleases(members *protocol.Lab) (findings []protocol.Finding) {
	for _, m := range members.Members {
		if lacking := protocol.Supported().Without(m.Features); lacking != "" && m.Release != "" {
			detail := fmt.Sprintf("%s runs an older dibs (%s), which lacks: %s", m.Name, m.Release, lacking)
			findings = append(findings, describe.Finding("upgrade", protocol.Warning, detail, "install this version there, then run there (running jobs carry on):  dibs stop && dibs serve --detach"))
		}
	}
	return findings
}

// examinePolicies names the boxes whose order or limits are not this one's. Each box applies its own to its own cards.
func (d *Doctor) examinePolicies(v *state.View) (findings []protocol.Finding) {
	ours := describePolicy(d.Box.Policy)
	for _, box := range v.Others() {
		record := v.Boxes[box.ID]
		theirs := describePolicy(record.Policy)
		for i := range ours {
			if len(record.Cards) > 0 && v.Outage == nil && ours[i] != theirs[i] {
				findings = append(findings, describe.Finding("sharing", protocol.Warning, fmt.Sprintf("%s has %s, and this box has %s", box.Name, theirs[i], ours[i]),
					"have the lab's administrator give every box the same queue and limits settings, and then run on each that changed:  dibs stop && dibs serve --detach"))
			}
		}
	}
	return findings
}

// describePolicy words a policy in one way, whatever the order of its limits.
func describePolicy(p lease.Policy) [3]string {
	limits := func(key string, list []lease.Limit) string {
		var words []string
		for _, l := range list {
			amount := strconv.Itoa(l.Cards)
			if l.Cards == config.NoLimit && l.Name == "" {
				continue
			} else if l.Cards == config.NoLimit {
				amount = "none"
			}
			words = append(words, strings.TrimPrefix(l.Name+"="+amount, "="))
		}
		return fmt.Sprintf("%s [%s]", key, strings.Join(slices.Sorted(slices.Values(words)), ", "))
	}
	order := "queue.order arrival"
	if p.Fair() {
		order = "queue.order fair, with a window of " + lease.Span(p.Window)
	}
	return [3]string{order, limits("limits.user", p.Users), limits("limits.lane", p.Lanes)}
}

func (d *Doctor) examineLimitedUsers() (findings []protocol.Finding) {
	for _, limit := range d.Box.Config.Sharing.Users {
		if _, err := strconv.Atoi(limit.Name); limit.Name == "" || err == nil {
			continue
		}
		if _, err := holder.AccountNamed(limit.Name, peer.Patience); err != nil {
			detail := fmt.Sprintf("limits.user names %s, and on this box %v", limit.Name, err)
			findings = append(findings, describe.Finding("sharing", protocol.Warning, detail, "spell the name as id -un prints it for that user"))
		}
	}
	return findings
}
