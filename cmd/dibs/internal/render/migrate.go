package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/dibs-gpu/dibs/migrate"
)

// Plan lists every blocker: first those that need a person, and those with one remedy together.
func Plan(plan migrate.Plan) string {
	verdict := "ready to promote"
	switch {
	case plan.Promoted && plan.Ready:
		verdict = "promoted"
	case plan.Promoted:
		verdict = "promoted, and used since: " + summary(plan)
	case !plan.Ready:
		verdict = "blocked: " + summary(plan)
	}
	var page strings.Builder
	fmt.Fprintf(&page, "%s\narchives: %d\n%s\n", Text(plan.Store), plan.Archives, verdict)
	if len(plan.Accepted) > 0 {
		fmt.Fprintf(&page, "accepted as they are: %d\n", len(plan.Accepted))
	}
	var last migrate.Blocker
	for _, b := range grouped(plan.Blockers) {
		if b.Clears != last.Clears || b.Remedy != last.Remedy {
			fmt.Fprintf(&page, "\n%s: %s\n", clears(b), b.Remedy)
		}
		page.WriteString(indented([]string{b.Reason}))
		last = b
	}
	return page.String()
}

func grouped(blockers []migrate.Blocker) []migrate.Blocker {
	return slices.SortedStableFunc(slices.Values(blockers), func(a, b migrate.Blocker) int {
		return cmp.Or(cmp.Compare(a.Clears, b.Clears), cmp.Compare(a.Remedy, b.Remedy))
	})
}

func clears(b migrate.Blocker) string {
	if b.Clears == migrate.ByWaiting {
		return "clears by waiting"
	}
	return "needs a person"
}

func summary(plan migrate.Plan) string {
	return fmt.Sprintf("%d to clear by waiting, and %d by hand", plan.Waiting(), len(plan.Blockers)-plan.Waiting())
}

// Progress is a short form of Plan. gist changes when the blockers do, but not as they merely get older.
func Progress(plan migrate.Plan) (gist, counts string, lines []string) {
	const mostNamed = 6
	named := map[migrate.Clears]int{}
	for _, b := range grouped(plan.Blockers) {
		if named[b.Clears]++; named[b.Clears] > mostNamed {
			continue
		}
		gist += b.Path + string(b.Clears) + string(b.Kind)
		if lines = append(lines, shortPaths().ReplaceAllString(b.Reason, "$1...")); b.Clears == migrate.ByHand {
			lines = append(lines, "    "+clears(b)+": "+b.Remedy)
		}
	}
	if max(named[migrate.ByHand], named[migrate.ByWaiting]) > mostNamed {
		lines = append(lines, "to list them all:  dibs migrate plan")
	}
	return gist + summary(plan), summary(plan), lines
}

// shortPaths finds the digests that name a project and a worktree.
var shortPaths = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`([0-9a-f]{6})[0-9a-f]{58}`) })

// Verification names each file that is not as it should be.
func Verification(v migrate.Verification) string {
	var page strings.Builder
	for _, f := range v.Findings {
		page.WriteString(Text(f.Path+": "+f.Problem) + "\n")
	}
	fmt.Fprintf(&page, "%s: findings: %d; archives cross-checked: %d; checksums compared: %d\n", Text(v.Store), len(v.Findings), v.Archives, v.Checksums)
	if v.Checksums == 0 {
		page.WriteString("Only a promotion records checksums. Without them, a changed log of the same length is not noticed.\n")
	}
	if v.Added > 0 {
		fmt.Fprintf(&page, "Files of jobs and tasks that are newer than the promotion have no checksums (%d).\n", v.Added)
	}
	return page.String()
}
