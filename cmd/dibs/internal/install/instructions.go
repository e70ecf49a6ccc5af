package install

import (
	"slices"
	"strings"
)

const instructionsPart = "instructions"

// paragraph is read at the start of each of an agent's sessions, so every word costs.
const paragraph = "The GPUs here are shared, and dibs decides who has them. " +
	"Run all GPU work with the dibs MCP tools (`submit`, `wait`, `logs`) or, in a shell:\n" +
	"`dibs submit --id NAME --timeout DUR -- CMD`, with a new NAME for each run; " +
	"then `dibs wait NAME --wait 90s`, again while it exits with 75 (any other code is the job's own, or a dibs error); " +
	"then `dibs logs NAME --tail 40` (`--stderr` for errors).\n" +
	"Use `dibs run --wait 1m -- CMD` only for short commands: your shell's time limit kills a long one.\n" +
	"Never choose cards with CUDA_VISIBLE_DEVICES, touch another lane's work, or use `--force` or `--despite-busy`. " +
	"`undecidable` is not free: wait, or ask.\n"

var instructionsMarkers = markers{begin: "<!-- dibs: begin", end: "<!-- dibs: end"}

// The first line names the harnesses, because several may read one file.
func instructionsFor(readers []string) string {
	slices.Sort(readers)
	names := strings.Join(slices.Compact(readers), " ")
	return instructionsMarkers.begin + " " + names + " -->\n" + paragraph + instructionsMarkers.end + " -->\n"
}

func readersOf(b block) []string {
	head, _, _ := strings.Cut(strings.TrimPrefix(b.own, instructionsMarkers.begin), "\n")
	head, _, _ = strings.Cut(head, "-->")
	return strings.Fields(head)
}

func (s *setup) addInstructions(d *draft) error {
	b, err := instructionsMarkers.split(d.text)
	if err != nil {
		return err
	}
	s.putBlock(d, b, instructionsFor(append(readersOf(b), string(s.Harness))), instructionsPart)
	return nil
}

func (s *setup) removeInstructions(d *draft) error {
	b, err := instructionsMarkers.split(d.text)
	readers := readersOf(b)
	if err != nil || !slices.Contains(readers, string(s.Harness)) {
		return err
	}
	others := slices.DeleteFunc(readers, func(name string) bool { return name == string(s.Harness) })
	if len(others) == 0 {
		s.removeBlock(d, b, instructionsPart)
		return nil
	}
	s.putBlock(d, b, instructionsFor(others), instructionsPart)
	s.say("the instructions stay in %s, for %s", d.path, strings.Join(others, " and "))
	return nil
}
