package render

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// Jobs lists jobs, one to a row.
func Jobs(jobs []protocol.Job, now time.Time, style Style) string {
	t := newTable(1, "JOB", "STATE", "EXIT", "ATTEMPT", "WHERE", "LANE", "USER", "FOR", "ENDED", "WHAT", "CHECKS", "NOTE", "BECAUSE")
	for _, j := range jobs {
		var ended string
		if j.Ended != nil {
			ended = j.Ended.Local().Format(time.DateTime)
		}
		t.add(string(j.ID), string(j.State), number(j.ExitCode), laterAttempt(j), where(j), j.Lane, j.User, spanOf(j, now), ended, brief(commandOf(j)), tally(j.Checks), brief(j.Note), because(j, now))
	}
	return t.render(style)
}

// because is empty where the state and the exit code say it all.
func because(j protocol.Job, now time.Time) (reason string) {
	if undecidable := j.Verdict != nil && *j.Verdict == lease.Undecidable; undecidable {
		reason = "undecidable: " + j.Reason
	} else if j.Counts != nil || j.State != lease.Running && j.ExitCode == nil || j.Used != nil && j.Used.OutOfMemory {
		reason = shortReason(j)
	}
	if j.EstimatedStart != nil {
		reason = "expected " + Estimate(*j.EstimatedStart, now) + ": " + reason
	}
	return reason
}

// shortReason is the cause of a job that waits, and the whole reason of any other.
func shortReason(j protocol.Job) string {
	switch {
	case j.Cause == "" && j.State == lease.Queued && j.Counts == nil:
		return lease.FirstClause(j.Reason)
	case j.Cause == "":
		return j.Reason
	case j.Counts != nil:
		return j.Counts.String() + "; " + j.Cause
	default:
		return j.Cause
	}
}

func laterAttempt(j protocol.Job) string {
	if j.Attempt < 2 {
		return ""
	}
	return strconv.Itoa(j.Attempt)
}

func where(j protocol.Job) string {
	return cmp.Or(strings.Join(j.Cards, ","), *cmp.Or(j.Box, new("anywhere")))
}

// spanOf is how long a job has run or, if it is queued, waited.
func spanOf(j protocol.Job, now time.Time) string {
	if j.Started == nil && j.Ended != nil {
		return ""
	}
	return lease.Span(cmp.Or(j.Ended, &now).Sub(*cmp.Or(j.Started, &j.Submitted)))
}

func commandOf(j protocol.Job) string { return cmp.Or(CommandLine(j.Command), j.Program) }

// tally counts checks by status: "2 pass, 1 fail".
func tally(checks []lease.Check) string {
	var statuses, parts []string
	counts := map[string]int{}
	for _, c := range checks {
		if counts[string(c.Status)]++; counts[string(c.Status)] == 1 {
			statuses = append(statuses, string(c.Status))
		}
	}
	for _, status := range statuses {
		parts = append(parts, fmt.Sprint(counts[status], " ", status))
	}
	return strings.Join(parts, ", ")
}

// Job describes one job.
func Job(j protocol.Job, now time.Time, style Style) string {
	var page strings.Builder
	line := func(name, value string) { page.WriteString(fact(name, value)) }
	moment := func(t *time.Time) string {
		if t == nil {
			return ""
		}
		return t.Local().Format(time.DateTime)
	}
	state := string(j.State)
	if j.Verdict != nil {
		state += ", " + j.Verdict.String()
	}
	line("job", string(j.ID))
	line("key", j.Key)
	line("state", state+": "+j.Reason)
	for _, notice := range j.Notices {
		line("notice", notice)
	}
	line("exit code", number(j.ExitCode))
	if j.Counts == nil && (j.Attempt > 1 || j.Retries > 0) {
		line("attempt", number(&j.Attempt))
	}
	line("retries", number(protocol.OrNull(j.Retries)))
	if j.Counts != nil {
		line("tasks", fmt.Sprintf("%d; to list them:  dibs jobs %s", j.Counts.Total(), j.ID))
		line("max running", number(protocol.OrNull(j.MaxRunning)))
		line("max fails", number(protocol.OrNull(j.MaxFails)))
	}
	line("entry", j.Entry)
	for _, name := range paramsOf(j) {
		line("param", name+"="+j.Params[name])
	}
	line("command", commandOf(j))
	line("folder", j.Dir)
	line("lane", fmt.Sprintf("%s (%s)", j.Lane, j.User))
	line("note", j.Note)
	line("where", where(j))
	line("memory", amount(j.MemoryMiB))
	line("needs", j.Words())
	line("agrees to", consent(j.Consent))
	line("cores", string(j.Cores))
	line("starts", Estimate(*cmp.Or(j.EstimatedStart, new(time.Time)), now))
	line("after", string(j.After))
	for _, need := range j.Needs {
		line("after", fmt.Sprintf("the %s of %s", need.On, need.Job))
	}
	line("begin", moment(j.Begin))
	if j.Timeout > 0 {
		line("time limit", j.Timeout.String())
	}
	line("output", j.Output)
	line("submitted", moment(&j.Submitted)+" on "+j.From)
	if line("started", moment(j.Started)); j.Started != nil {
		line("ran for", spanOf(j, now))
	}
	line("ended", moment(j.Ended))
	used := cmp.Or(j.Used, &protocol.Used{})
	if used.CPUSeconds != nil {
		line("CPU time", time.Duration(*used.CPUSeconds*float64(time.Second)).Round(time.Millisecond).String())
	}
	line("peak RAM", amount(used.PeakRAMMiB))
	line("peak GPU", amount(used.PeakGPUMiB))
	for _, stranger := range strangers(j.Disturbed) {
		line("stranger", stranger)
	}
	for _, edit := range cmp.Or(j.Edits, &lease.Edits{}).Log {
		text := fmt.Sprintf("%s by %s: %s", moment(&edit.At), lease.Actor{User: edit.By, Lane: edit.Lane}, edit.What)
		if edit.Reason != "" {
			text += fmt.Sprintf("; forced: %q", edit.Reason)
		}
		line("changed", text)
	}
	if j.Fingerprint != "" {
		line("fingerprint", fmt.Sprintf("%s (protocol %d)", j.Fingerprint, j.ProtocolVersion))
	}
	line("archive", j.Archive)
	return page.String() + claims("job", j.Checks, style)
}

// fact is one line of a description, or nothing if there is no value.
func fact(name, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf("%-13s%s\n", name, Text(value))
}

func claims(by string, checks []lease.Check, style Style) string {
	if len(checks) == 0 {
		return ""
	}
	t := newTable(1, "CHECK", "STATUS", "COMMAND", "DETAIL")
	for _, c := range checks {
		t.add(c.Name, string(c.Status), c.Command, c.Detail)
	}
	return "\nThe " + by + " reported these checks. They are its own claims, and dibs has not confirmed them.\n" + t.render(style)
}

// LogTail shows the end of a log as text. Of a line that a progress bar has rewritten, it shows the last version.
func LogTail(stream protocol.Stream, tail protocol.LogChunk) string {
	var page strings.Builder
	if len(tail.Data) == 0 {
		return fmt.Sprintf("\n--- %s is empty\n", stream)
	} else if fmt.Fprintf(&page, "\n--- %s", stream); tail.Offset > 0 {
		fmt.Fprintf(&page, ", the last %d of %d bytes", len(tail.Data), tail.Size)
	}
	for line := range strings.Lines(string(tail.Data)) {
		line = strings.TrimRight(line, "\r\n")
		page.WriteString("\n" + Text(strings.ReplaceAll(line[strings.LastIndexByte(line, '\r')+1:], "\t", "    ")))
	}
	return page.String() + "\n"
}

// Blockers describes the holds that a drain waits for. gist changes when they do, but not as they merely get older.
func Blockers(holds []protocol.Holder, now time.Time) (gist string, lines []string) {
	for _, h := range holds {
		gist += string(h.Hold) + h.Verdict.String()
		line := fmt.Sprintf("%s on %s: %s of lane %s (%s), for %s", h.Hold, cmp.Or(strings.Join(h.Cards, ","), "no card"), what(h, false, now), h.Lane, who(h.User, h.From), lease.Span(now.Sub(h.Since)))
		if h.Verdict == lease.Undecidable {
			line += fmt.Sprintf(", undecidable (%s); only if its owner confirms that it is finished:  %s", h.Reason, lease.ForceCommand(h.Hold))
		}
		lines = append(lines, line)
	}
	return gist, lines
}
