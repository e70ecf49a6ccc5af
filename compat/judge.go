package compat

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// Rule names the row of the table of verdicts that decided.
type Rule string

// The rules, in the order that they are tried. docs/legacy-locks.md has the table.
const (
	NoLock       Rule = "no-lock"
	Unreadable   Rule = "unreadable"
	OSLock       Rule = "os-lock"
	OwnLine      Rule = "own-line"
	Flawed       Rule = "flawed"
	NoPID        Rule = "no-pid"
	UntrustedPID Rule = "untrusted-pid"
	OtherHost    Rule = "other-host"
	PIDBoundary  Rule = "pid-boundary"
	Pinned       Rule = "pinned"
	CutShort     Rule = "cut-short"
	PIDGone      Rule = "pid-gone"
	NoBirth      Rule = "no-comparable-birth"
	BirthsAgree  Rule = "births-agree"
	OlderProcess Rule = "older-process"
	ClockInDoubt Rule = "clock-in-doubt"
	Recycled     Rule = "recycled"
)

// tolerance allows for a birth in whole seconds. No system recycles a pid that fast.
const tolerance = 2 * time.Second

// clockSlack is how much later than a file's writing a process may seem to have started, and still have written it.
// Linux counts a start from the boot, so a step of the clock moves the start and leaves the file's time alone.
func clockSlack() time.Duration {
	if runtime.GOOS == "linux" {
		return 10 * time.Minute
	}
	return tolerance
}

// Ruling is the verdict on a line.
type Ruling struct {
	lease.Judgement
	Rule Rule
	// Process is the one that the line was matched to, and Started the start of whichever has its pid.
	Process lease.Process
	Started time.Time
	// PIDExists says that some process has the line's pid, whether or not it is the holder.
	PIDExists bool
}

func (r Rule) says(verdict lease.Verdict, format string, args ...any) Ruling {
	return Ruling{Rule: r, Judgement: verdict.Because(format, args...)}
}

// Setting is what a line is judged in the light of.
type Setting struct {
	Dialect lease.Dialect
	// Box is the box's name, which a line may give as its host.
	Box string
	// Own has the digests of the lines that dibs wrote. Their holds are judged elsewhere.
	Own []string
	// Pin is the process that a line was matched to before.
	Pin lease.Pin
	// ClockStepped says that the wall clock has been seen to jump.
	ClockStepped bool
	// NameLockers makes a Stamp tell one holder of an OS lock from the next. It is slow.
	NameLockers bool
}

// origin is what the file's place and age say about who can have written it.
type origin struct {
	// share is the kind of file system, if other machines can write to it. windows marks a Windows drive in WSL.
	share   string
	windows bool
	// written is when its text was last written. changed is also moved by a rename or a change of mode.
	written, changed time.Time
}

// claim is what a pin is tied to. A heartbeat elsewhere in the line does not change it.
func (l *Line) claim() string { return fmt.Sprintf("%d %.64s", l.PID, l.field(Born).Value) }

func judge(l Line, from origin, s Setting) Ruling {
	ruling := applyRules(l, from, s)
	// Whatever is wrong with the rest of the line, its process may be the holder.
	if ruling.Verdict == lease.Undecidable && l.PID != 0 && !s.Dialect.DistrustPID {
		_, judgement := holder.Find(l.PID)
		ruling.PIDExists = judgement.Verdict != lease.Dead
	}
	return ruling
}

func applyRules(l Line, from origin, s Setting) Ruling {
	switch pid := l.field(PID); {
	case l.Flaw != "":
		return Flawed.says(lease.Undecidable, "%s", l.Flaw)
	case pid.Meaning == "":
		return NoPID.says(lease.Undecidable, "it names no process")
	case l.PID == 0:
		return NoPID.says(lease.Undecidable, "its pid, %.40q, is not a process id", pid.Value)
	case s.Dialect.DistrustPID:
		return UntrustedPID.says(lease.Undecidable, "the config says that its pid is not the holder's")
	}
	for _, f := range l.Fields {
		if f.Meaning == Host && !strings.EqualFold(f.Value, "localhost") && !isThisHost(f.Value, s.Box) {
			return OtherHost.says(lease.Undecidable, "it names another host, %.64q", f.Value)
		}
	}
	if ruling, decided := judgePinned(l, s.Pin); decided {
		return ruling
	}
	if boundary := boundaryOf(l, from); boundary != "" {
		return PIDBoundary.says(lease.Undecidable, "%s, so its pid may not be one of ours", boundary)
	}

	ruling := judgeProcess(l, from, s)
	if ruling.Verdict == lease.Dead {
		if doubt, ok := doubtDeath(l, from, s.Box); ok {
			return doubt
		}
	}
	return ruling
}

// judgePinned goes by the process that the same pid and birth were once matched to.
func judgePinned(l Line, pin lease.Pin) (ruling Ruling, decided bool) {
	if pin.Claim != l.claim() {
		return Ruling{}, false
	}
	ruling = Ruling{Rule: Pinned, Judgement: holder.Judge(pin.Process), Process: pin.Process}
	ruling.Reason += ", and the line was matched to that process"
	if ruling.Verdict != lease.Dead {
		return ruling, ruling.Verdict == lease.Alive
	}
	// A successor with the same pid may have written the same birth again, so its line is judged afresh.
	_, successor := holder.Find(l.PID)
	return ruling, successor.Verdict == lease.Dead
}

func isThisHost(name, box string) bool {
	host, _ := os.Hostname()
	short := func(name string) string { return strings.Split(name, ".")[0] }
	bare := !strings.Contains(name, ".") || !strings.Contains(host, ".")
	return strings.EqualFold(name, host) || strings.EqualFold(name, box) || bare && strings.EqualFold(short(name), short(host))
}

func boundaryOf(l Line, from origin) string {
	switch {
	case from.windows, holder.InWSL() && l.fromWindows():
		return "Windows may have written it, and this is WSL"
	case runtime.GOOS == "windows" && l.PID%4 != 0:
		return "Windows gives out no such pid, though Git Bash and WSL do"
	case from.share != "" && (l.Host == "" || strings.EqualFold(l.Host, "localhost")):
		return "it is on a " + from.share + " share and names no host"
	default:
		return ""
	}
}

// doubtDeath looks for ways in which the line's number could be right for a process that lives.
func doubtDeath(l Line, from origin, box string) (Ruling, bool) {
	if l.field(PID).passing && !l.Born.Known() {
		return NoPID.says(lease.Undecidable, "it mentions pid %d in a sentence, which may be about another process", l.PID), true
	}
	for _, f := range l.Fields {
		if _, host, _ := strings.Cut(f.Value, "@"); f.Meaning == Lane && l.Host == "" && host != "" && !isThisHost(host, box) {
			return OtherHost.says(lease.Undecidable, "its holder, %.64q, may be on another host", f.Value), true
		}
	}
	if began, nested := holder.NamespaceBegan(); nested && !from.changed.After(began) {
		return PIDBoundary.says(lease.Undecidable, "it was written before this pid namespace began, so its pid is not one of ours"), true
	}
	if shell, ok := holder.ForeignShell(from.changed.Add(tolerance)); ok && !l.fromWindows() {
		return PIDBoundary.says(lease.Undecidable, "pid %s has pids of its own, and may have written it", holder.Name(shell)), true
	}
	pids, complete := holder.PIDs()
	for _, pid := range pids {
		if l.field(PID).last && pid != l.PID && strings.HasPrefix(strconv.Itoa(int(pid)), l.field(PID).Value) {
			return CutShort.says(lease.Undecidable, "it ends at its pid with no line end, and may be pid %d's line cut short", pid), true
		}
	}
	if l.field(PID).last && !complete {
		return CutShort.says(lease.Undecidable, "it ends at its pid with no line end, and may be cut short"), true
	}
	for _, namesake := range holder.Namesakes(l.PID) {
		if started, ok := holder.Started(namesake); ok && started.Earliest.Before(from.changed.Add(clockSlack())) {
			return PIDBoundary.says(lease.Undecidable, "pid %d is known as pid %d in its container, and may have written it", namesake.PID, l.PID), true
		}
	}
	return Ruling{}, false
}

func judgeProcess(l Line, from origin, s Setting) Ruling {
	process, judgement := holder.Find(l.PID)
	if judgement.Verdict == lease.Dead {
		return Ruling{Rule: PIDGone, Judgement: judgement}
	}
	started, known := holder.Started(process)
	if !known {
		return Ruling{Rule: NoBirth, PIDExists: true, Judgement: lease.Undecidable.Because("pid %d exists, but its start cannot be read", l.PID)}
	}
	ruling := compareBirths(l, process, started, from, s)
	ruling.Started, ruling.PIDExists = started.Latest, true
	if ruling.Verdict == lease.Alive {
		ruling.Process = process
	}
	return ruling
}

func compareBirths(l Line, process lease.Process, started holder.Start, from origin, s Setting) Ruling {
	if flaw := birthFlaw(l, process); flaw != "" {
		return NoBirth.says(lease.Undecidable, "pid %d exists, but %s", l.PID, flaw)
	}
	later, earlier := started.Earliest.Sub(l.Born.Time), l.Born.Time.Sub(started.Latest)
	switch {
	case later <= tolerance && earlier <= tolerance:
		return BirthsAgree.says(lease.Alive, "pid %d is running, and started when the line says", l.PID)
	case earlier > 0:
		return OlderProcess.says(lease.Undecidable, "pid %d started %s before the line says, and a recycled pid cannot be older", l.PID, lease.Span(earlier))
	}
	if doubt := recyclingDoubt(l, started, from, s); doubt != "" {
		return ClockInDoubt.says(lease.Undecidable, "pid %d started %s after the line says, but %s", l.PID, lease.Span(later), doubt)
	}
	return Recycled.says(lease.Dead, "pid %d started %s after the line says, and after the file was last written, so it is another process", l.PID, lease.Span(later))
}

func birthFlaw(l Line, process lease.Process) string {
	text := l.field(Born).Value
	disagrees := func(f Field) bool {
		other := ParseInstant(f.Value)
		// Beside a plainer key, "started_at" may be when the work began.
		return f.Meaning == Born && !strings.HasSuffix(strings.ToLower(f.Key), "at") && other.Known() && other.Time.Sub(l.Born.Time).Abs() > tolerance
	}
	switch {
	case text == "":
		return "the line gives no birth time"
	// After 116 days of uptime, boot ticks have ten digits and look like a time in 2001.
	case !l.Born.Known(), runtime.GOOS == "linux" && text == strconv.FormatUint(process.Start, 10):
		return fmt.Sprintf("its birth, %.40q, is not a time", text)
	case l.Born.coarse:
		return "its birth has no seconds"
	case l.Born.Time.Year() < 2000:
		return "its birth is before 2000"
	case time.Until(l.Born.Time) > tolerance:
		return "its birth is in the future"
	case slices.ContainsFunc(l.Fields, disagrees):
		return "the line gives two births"
	default:
		return ""
	}
}

// recyclingDoubt says why a later start does not prove that the pid was recycled.
func recyclingDoubt(l Line, started holder.Start, from origin, s Setting) string {
	born := l.field(Born)
	// Ten or thirteen digits of a FILETIME read as a time in 2012, and "-03:30" cut to "-03" is half an hour early.
	padded := ParseInstant((born.Value + strings.Repeat("0", fileTimeDigits))[:fileTimeDigits])
	cutFileTime := padded.Notation == FileTime && padded.Time.Sub(started.Latest).Abs() < 10*time.Second+tolerance
	cutZone := born.last && l.Born.Notation == ISO && strings.ContainsAny(born.Value[len(born.Value)-3:][:1], "+-")
	switch {
	// The text can be wrong in any way, as local time with a Z is. The file's own time cannot.
	case !started.Earliest.After(from.written.Add(clockSlack())):
		return "it may have been running when the file was written; the line's time may be wrong, as local time with a Z is"
	case from.share != "":
		return "the file's time is by the clock of a " + from.share + " share"
	case l.Born.Notation == LocalTime:
		return "a time with no zone cannot prove that"
	case cutFileTime || cutZone:
		return "its birth may have been cut short"
	case slices.ContainsFunc(l.Fields, func(f Field) bool { return f.Meaning == Since && mayFollow(f, started.Earliest) }):
		return "it may already have been running when the lock was taken"
	case s.ClockStepped:
		return "the clock has been seen to jump"
	case holder.InWSL():
		return "the clock drifts in WSL"
	default:
		return ""
	}
}

// mayFollow reports whether the time in a field could be later than t. Only "start", which can be boot ticks, is excused for being no time.
func mayFollow(since Field, t time.Time) bool {
	switch instant := ParseInstant(since.Value); {
	case !instant.Known():
		return !strings.EqualFold(since.Key, "start")
	case instant.coarse:
		return instant.Time.Add(time.Minute).After(t)
	default:
		return instant.Time.Add(time.Second).After(t)
	}
}
