package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/advice"
	"github.com/dibs-gpu/dibs/coordinator/internal/cards"
	"github.com/dibs-gpu/dibs/coordinator/internal/describe"
	"github.com/dibs-gpu/dibs/coordinator/internal/state"
	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

const persistenceRemedy = "to turn persistence mode on, which disturbs no work, have root run:  systemctl enable --now nvidia-persistenced; nvidia-smi -pm 1"

func (d *Doctor) examineSpeed(v *state.View) []protocol.Finding {
	inventory := d.Cards.Inventory(v)
	if !inventory.Probed {
		return []protocol.Finding{describe.Finding("probe", protocol.Warning, "the first probe of the cards is slow; on NVIDIA cards, that is most often for want of persistence mode", persistenceRemedy)}
	}
	if inventory.Call < cards.SlowCall || !slices.ContainsFunc(inventory.Slots, func(s lease.Slot) bool { return s.Card.Vendor == lease.NVIDIA }) {
		return nil
	}
	return []protocol.Finding{describe.Finding("probe", protocol.Warning,
		fmt.Sprintf("a call of nvidia-smi takes %v, which delays every grant; without persistence mode, each call has to wake the cards", inventory.Call.Round(100*time.Millisecond)), persistenceRemedy)}
}

func (d *Doctor) examineCards(v *state.View) []protocol.Finding {
	var findings []protocol.Finding
	// The other notices have findings of their own.
	if v.Trouble == nil && d.Holds.Unflushed(v) == "" && len(v.Asides())+len(v.Damaged) == 0 && d.Engine.Notice(v) != "" {
		findings = append(findings, describe.Finding("cards", protocol.Warning, d.Engine.Notice(v)))
	}
	inventory := d.Cards.Inventory(v)
	for _, name := range d.Box.Config.Exclude {
		// A config for a whole lab names other boxes' cards too.
		box, _, qualified := strings.Cut(name, "/")
		switch named := slices.ContainsFunc(inventory.Excluded, func(c lease.Card) bool { return c.IsPartOf(name) }); {
		case named:
			findings = append(findings, describe.Finding("cards", protocol.Fine, "gpu.exclude leaves out "+name))
		case !inventory.Partial && (!qualified || strings.EqualFold(box, v.Name) || !slices.ContainsFunc(v.Others(), func(b store.Box) bool { return strings.EqualFold(b.Name, box) })):
			findings = append(findings, describe.Finding("cards", protocol.Warning, fmt.Sprintf("gpu.exclude has %q, which is no card of this box", name), "name a card by its index, ID or UUID"))
		}
	}
	for _, c := range v.Plan.Cards() {
		f := describe.Finding(c.Card.ID(), protocol.Fine, strings.Join(append([]string{c.Reason}, c.Warnings...), "; "))
		switch {
		case c.State == lease.CardFault || c.Reading.Fault != "":
			f.Level, f.Remedies = protocol.Problem, []string{"mend the driver or the card; it is offered again as soon as its tool reports it healthy"}
			if c.Card.Vendor == lease.NVIDIA && strings.Contains(c.Reading.Fault, tool.ErrHung.Error()) {
				f.Remedies = append(f.Remedies, persistenceRemedy, "if the tool is only slow, raise gpu.probe_timeout")
			}
		case c.State == lease.CardUndecidable || c.State == lease.CardBusy || len(c.Warnings) > 0:
			f.Level, f.Remedies = protocol.Warning, c.Remedies
		}
		findings = append(findings, f)
	}
	return findings
}

func (d *Doctor) examineLegacy(v *state.View) []protocol.Finding {
	var findings []protocol.Finding
	for _, l := range d.Locks.Describe(v) {
		switch {
		case l.Problem != "":
			findings = append(findings, describe.Finding("legacy", protocol.Problem, l.Path+": "+l.Problem))
		case l.Notice != "" && l.Mode == lease.Own:
			findings = append(findings, describe.Finding("legacy", protocol.Warning, l.Path+": "+l.Notice))
		case l.Notice != "":
			findings = append(findings, describe.Finding("legacy", protocol.Warning, l.Path+": "+l.Notice, "once no lane writes it by hand:  dibs legacy cutover "+advice.Quote(l.Path)))
		default:
			findings = append(findings, describe.Finding("legacy", protocol.Fine, l.Path+": dibs writes it"))
		}
	}
	answer := d.Cards.Inventory(v).Models
	if !d.Cards.HasRuntime() {
		return findings
	}
	f := describe.Finding("runtime", protocol.Fine, answer.String())
	if _, err := d.Cards.FindAll(v, d.Box.Config.Runtime.Cards); err != nil {
		f.Level, f.Detail = protocol.Problem, "runtime.gpu: "+err.Error()
	} else if answer.State == lease.NoAnswer {
		f.Level, f.Remedies = protocol.Warning, []string{"until it does, no line is stale, and no reservation on a probed card expires"}
	}
	return append(findings, f)
}
