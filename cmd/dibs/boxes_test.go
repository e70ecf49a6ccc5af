//go:build linux || (windows && wine)

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// The boxes of a lab share one test folder, and so one folder of jobs. Each has a home and a loopback address of its own.

const labTTL = "DIBS_LEASE_TTL=4s"

func (b *box) variable(name string) (value string) {
	for _, assignment := range b.env {
		if text, ok := strings.CutPrefix(assignment, name+"="); ok {
			value = text
		}
	}
	return value
}

func (b *box) name() string { return b.variable("DIBS_BOX") }

func (b *box) address() string { return b.variable("TEST_ADDRESS") }

func loopback() string {
	return fmt.Sprintf("127.%d.%d.%d:7420", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
}

// sibling is another box with the same settings. It starts no coordinator unless it is told to, so that a killed one stays dead.
func (b *box) sibling(name string, env ...string) *box {
	home := b.path("home-" + name)
	other := b.with(append([]string{"DIBS_HOME=" + home, "DIBS_BOX=" + name, "DIBS_AUTOSTART=false", "TEST_ADDRESS=" + loopback()}, env...)...)
	other.home = home
	b.t.Cleanup(func() {
		if log := b.read("home-" + name + "/logs/coordinator.log"); b.t.Failed() || strings.Contains(log, "DATA RACE") {
			b.t.Errorf("the log of %s:\n%s", name, log)
		}
	})
	return other
}

func (b *box) serve() *box {
	b.t.Helper()
	b.dibs(0, "serve", "--detach")
	return b
}

func (b *box) found() *box {
	b.t.Helper()
	b.serve().dibs(0, "lab", "init", "--listen", b.address())
	return b
}

func (b *box) invite() string {
	b.t.Helper()
	return strings.TrimSuffix(b.dibs(0, "lab", "invite").stdout(), "\n")
}

func (b *box) join(member *box, flags ...string) *box {
	b.t.Helper()
	b.serve().dibs(0, append([]string{"lab", "join", member.invite(), "--listen", b.address()}, flags...)...)
	return b
}

// newLab makes three voters with one declared card each.
func newLab(t *testing.T, env ...string) (atlas, borg, cray *box) {
	t.Helper()
	atlas, borg = newPair(t, env...)
	cray = atlas.sibling("cray").join(borg)
	for _, b := range []*box{atlas, borg, cray} {
		b.awaitRoles("atlas:voter borg:voter cray:voter")
	}
	return atlas, borg, cray
}

// newPair makes a lab whose one voter is atlas.
func newPair(t testing.TB, env ...string) (atlas, borg *box) {
	t.Helper()
	atlas = newBox(t, append([]string{labTTL}, env...)...).sibling("atlas").found()
	return atlas, atlas.sibling("borg").join(atlas)
}

func (b *box) members() protocol.Lab {
	b.t.Helper()
	return decode[protocol.Lab](b.dibs(0, "lab", "members", "--json"))
}

func (b *box) roles() string {
	b.t.Helper()
	lab := b.members()
	if !lab.Quorum {
		return "no quorum"
	}
	var roles []string
	for _, m := range lab.Members {
		roles = append(roles, m.Name+":"+string(m.Role))
	}
	slices.Sort(roles)
	return strings.Join(roles, " ")
}

func (b *box) awaitRoles(roles string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s sees %s", b.name(), roles), func() bool { return b.roles() == roles })
}

// sees returns a card of any box, or the zero Card if this box has no quorum or knows no such card.
func (b *box) sees(id string) protocol.Card {
	b.t.Helper()
	status := b.status()
	if i := slices.IndexFunc(status.Cards, func(c protocol.Card) bool { return c.ID == id }); i >= 0 && status.Stale == nil {
		return status.Cards[i]
	}
	return protocol.Card{}
}

func (b *box) awaitCard(id string, state lease.CardState) (card protocol.Card) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s sees %s %s", b.name(), id, state), func() bool { card = b.sees(id); return card.State == state })
	return card
}

// past lists the lanes in the history, by name.
func (b *box) past() string {
	b.t.Helper()
	var lanes []string
	for _, e := range b.history() {
		lanes = append(lanes, e.Lane)
	}
	slices.Sort(lanes)
	return strings.Join(lanes, " ")
}
