package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/peer"
	"github.com/dibs-gpu/dibs/coordinator/internal/tool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

func finding(subject string, level protocol.Level, detail string, remedies ...string) protocol.Finding {
	return protocol.Finding{Subject: subject, Level: level, Detail: detail, Remedies: remedies}
}

func (d *daemon) doctor(ctx context.Context, who peer.Peer, request *protocol.Doctor) (*protocol.Diagnosis, error) {
	diagnosis := &protocol.Diagnosis{Goroutines: runtime.NumGoroutine()}
	if who.Admin {
		diagnosis.Settings = d.config.CoordinatorSettings
	}
	lab, err := d.members(ctx, who, nil)
	if err != nil {
		return nil, err
	}
	surroundings := append(d.examineAttributes(who), d.examineLogins(ctx)...)
	return diagnosis, d.survey(ctx, forVerdict, func(lease.BoxID) bool { return false }, func(map[lease.BoxID]int64) error {
		diagnosis.Findings = slices.Concat(d.examineSelf(request.Settings), surroundings, d.examineStore(), d.examineCleaning(), examineLab(lab), examineReleases(lab), d.examinePolicies(), d.examineSpeed(), d.examineCards(), d.examineLegacy())
		return nil
	})
}

func (d *daemon) examineSelf(callerSettings []string) []protocol.Finding {
	user := self().Name
	findings := []protocol.Finding{finding("coordinator", protocol.Fine,
		fmt.Sprintf("dibs %s, protocol %d, pid %d, user %s, box %s, socket %s", d.options.Release, protocol.Version, os.Getpid(), user, d.name, d.folders.Run.Socket()))}

	if changed := slices.DeleteFunc(slices.Clone(callerSettings), func(s string) bool { return slices.Contains(d.config.CoordinatorSettings, s) }); len(changed) > 0 {
		remedy := "to restart it with your settings (running jobs carry on):  dibs stop"
		if d.folders.Run == protocol.ServiceEndpoint {
			remedy = "the service reads " + config.SystemFolder() + "/config.yaml; have root put them there, and run:  dibs stop"
		}
		findings = append(findings, finding("settings", protocol.Warning, "the coordinator was started without "+strings.Join(changed, " and "), remedy))
	}
	if d.folders.Run == protocol.SharedEndpoint && runtime.GOOS != "windows" {
		findings = append(findings, finding("service", protocol.Warning,
			fmt.Sprintf("the coordinator is %s's: its history is in their folders, and any user can alter %s", user, protocol.SharedEndpoint),
			"on a box with several users, prefer the system service:  sudo dibs service install"))
	}
	if d.webhook != nil && d.webhook.Problem() != "" {
		findings = append(findings, finding("webhook", protocol.Warning, "an event was lost: "+d.webhook.Problem(), "check webhook.url, and the receiver"))
	}
	if blindness := holder.Blindness(); blindness != "" {
		return append(findings, finding("processes", protocol.Warning, "the coordinator cannot see every process: "+blindness+"; runs beyond its sight are judged by their lifelines"))
	}
	return append(findings, finding("processes", protocol.Fine, "the coordinator can see every process"))
}

func (d *daemon) examineStore() []protocol.Finding {
	const leastFree lease.MiB = 256
	findings := []protocol.Finding{finding("store", protocol.Fine, fmt.Sprintf("format %d, in %s", store.Format, d.folders.Data))}
	if d.link.Kind() == protocol.ExternalStore {
		findings[0].Detail = fmt.Sprintf("format %d, in an external etcd", store.Format)
	}
	if stale := d.staleness(); stale != nil {
		findings[0] = finding("store", protocol.Problem, stale.Reason, stale.Remedies...)
	} else if d.trouble != nil {
		findings[0] = finding("store", protocol.Problem, d.trouble.Error(), "to restart the coordinator (running jobs carry on):  dibs stop")
	}
	for _, dir := range []string{d.folders.Data, string(d.folders.Run)} {
		if usage, err := disk.Usage(dir); err == nil && lease.MiB(usage.Free>>20) < leastFree {
			findings = append(findings, finding("disk", protocol.Warning, fmt.Sprintf("only %s is free in %s", lease.MiB(usage.Free>>20), dir), "free some space: no command starts on a full disk"))
		}
	}
	return findings
}

func examineLab(lab *protocol.Lab) []protocol.Finding {
	if lab.Store == protocol.OwnStore || !lab.Quorum {
		return nil
	}
	f := finding("lab", protocol.Fine, fmt.Sprintf("all %d boxes answer", len(lab.Members)))
	var ailing []string
	for _, m := range lab.Members {
		if m.Problem != "" || m.State != protocol.BoxUp {
			ailing = append(ailing, m.Name+": "+cmp.Or(m.Problem, string(m.State)))
		}
	}
	if len(ailing) > 0 {
		f = finding("lab", protocol.Warning, strings.Join(ailing, "; "), "to see the voters:  dibs lab members")
	}
	return []protocol.Finding{f}
}

// examineReleases names the boxes that can do less than this one.
func examineReleases(lab *protocol.Lab) (findings []protocol.Finding) {
	for _, m := range lab.Members {
		if lacking := protocol.Supported().Without(m.Features); lacking != "" && m.Release != "" {
			detail := fmt.Sprintf("%s runs an older dibs (%s), which lacks: %s", m.Name, m.Release, lacking)
			findings = append(findings, finding("upgrade", protocol.Warning, detail, "install this version there, then run there (running jobs carry on):  dibs stop && dibs serve --detach"))
		}
	}
	return findings
}

// examinePolicies names the boxes whose order or limits are not this one's. Each box applies its own to its own cards.
func (d *daemon) examinePolicies() (findings []protocol.Finding) {
	ours := describePolicy(d.policy)
	for _, box := range d.others() {
		record, known := d.state.Boxes[box.ID]
		theirs := describePolicy(record.Policy)
		for i := range ours {
			if known && d.outage == nil && ours[i] != theirs[i] {
				findings = append(findings, finding("sharing", protocol.Warning, fmt.Sprintf("%s has %s, and this box has %s", box.Name, theirs[i], ours[i]),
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

func (d *daemon) examineCards() []protocol.Finding {
	var findings []protocol.Finding
	if d.trouble == nil && d.notice() != "" {
		findings = append(findings, finding("cards", protocol.Warning, d.notice()))
	}
	for _, c := range d.plan.Cards() {
		f := finding(c.Card.ID(), protocol.Fine, strings.Join(append([]string{c.Reason}, c.Warnings...), "; "))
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

func (d *daemon) examineLegacy() []protocol.Finding {
	var findings []protocol.Finding
	for _, l := range d.describeLocks() {
		switch {
		case l.Problem != "":
			findings = append(findings, finding("legacy", protocol.Problem, l.Path+": "+l.Problem))
		case l.Notice != "" && l.Mode == lease.Own:
			findings = append(findings, finding("legacy", protocol.Warning, l.Path+": "+l.Notice))
		case l.Notice != "":
			findings = append(findings, finding("legacy", protocol.Warning, l.Path+": "+l.Notice, "once no lane writes it by hand:  dibs legacy cutover "+shellQuote(l.Path)))
		default:
			findings = append(findings, finding("legacy", protocol.Fine, l.Path+": dibs writes it"))
		}
	}
	if d.runtime == nil {
		return findings
	}
	f := finding("runtime", protocol.Fine, d.cards.answer.String())
	if _, err := d.cards.catalog().findAll(d.config.Runtime.Cards); err != nil {
		f.Level, f.Detail = protocol.Problem, "runtime.gpu: "+err.Error()
	} else if d.cards.answer.State == lease.NoAnswer {
		f.Level, f.Remedies = protocol.Warning, []string{"until it does, no line is stale, and no reservation on a probed card expires"}
	}
	return append(findings, f)
}
