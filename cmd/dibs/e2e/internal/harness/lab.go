//go:build linux || (windows && wine)

package harness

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

// LabTTL is short enough for a test to wait until a box is silent.
const LabTTL = "DIBS_LEASE_TTL=4s"

// Variable returns the value that the box's commands get.
func (b *Box) Variable(name string) (value string) {
	for _, assignment := range b.Env {
		if text, ok := strings.CutPrefix(assignment, name+"="); ok {
			value = text
		}
	}
	return value
}

// Name is the box's name in its lab.
func (b *Box) Name() string { return b.Variable("DIBS_BOX") }

// Address is where the box listens for the others.
func (b *Box) Address() string { return b.Variable("TEST_ADDRESS") }

// Loopback picks an address at random, so that labs can run side by side.
func Loopback() string {
	return fmt.Sprintf("127.%d.%d.%d:7420", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
}

// Sibling is another box with the same settings. It starts no coordinator unless it is told to, so that a killed one stays dead.
func (b *Box) Sibling(name string, env ...string) *Box {
	home := b.Path("home-" + name)
	other := b.With(append([]string{"DIBS_HOME=" + home, "DIBS_BOX=" + name, "DIBS_AUTOSTART=false", "TEST_ADDRESS=" + Loopback()}, env...)...)
	other.Home = home
	b.T.Cleanup(func() {
		if log := b.Read("home-" + name + "/logs/coordinator.log"); b.T.Failed() || strings.Contains(log, "DATA RACE") {
			b.T.Errorf("the log of %s:\n%s", name, log)
		}
	})
	return other
}

// Serve starts the box's coordinator.
func (b *Box) Serve() *Box {
	b.T.Helper()
	b.Dibs(0, "serve", "--detach")
	return b
}

// Found makes the box a lab of one.
func (b *Box) Found() *Box {
	b.T.Helper()
	b.Serve().Dibs(0, "lab", "init", "--listen", b.Address())
	return b
}

// Invite returns an invitation to the box's lab.
func (b *Box) Invite() string {
	b.T.Helper()
	return strings.TrimSuffix(b.Dibs(0, "lab", "invite").Stdout(), "\n")
}

// Join starts the box, and takes it into the lab of member.
func (b *Box) Join(member *Box, flags ...string) *Box {
	b.T.Helper()
	b.Serve().Dibs(0, append([]string{"lab", "join", member.Invite(), "--listen", b.Address()}, flags...)...)
	return b
}

// NewLab makes three voters with one declared card each.
func NewLab(t *testing.T, env ...string) (atlas, borg, cray *Box) {
	t.Helper()
	atlas, borg = NewPair(t, env...)
	cray = atlas.Sibling("cray").Join(borg)
	for _, b := range []*Box{atlas, borg, cray} {
		b.AwaitRoles("atlas:voter borg:voter cray:voter")
	}
	return atlas, borg, cray
}

// NewPair makes a lab whose one voter is atlas.
func NewPair(t testing.TB, env ...string) (atlas, borg *Box) {
	t.Helper()
	atlas = NewBox(t, append([]string{LabTTL}, env...)...).Sibling("atlas").Found()
	return atlas, atlas.Sibling("borg").Join(atlas)
}

// Members is the lab as this box sees it.
func (b *Box) Members() protocol.Lab {
	b.T.Helper()
	return Decode[protocol.Lab](b.Dibs(0, "lab", "members", "--json"))
}

// Roles lists each member as NAME:ROLE, or says "no quorum".
func (b *Box) Roles() string {
	b.T.Helper()
	lab := b.Members()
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

// AwaitRoles waits until Roles returns roles.
func (b *Box) AwaitRoles(roles string) {
	b.T.Helper()
	b.Await(fmt.Sprintf("%s sees %s", b.Name(), roles), func() bool { return b.Roles() == roles })
}

// Sees returns a card of any box, or the zero Card if this box has no quorum or knows no such card.
func (b *Box) Sees(id string) protocol.Card {
	b.T.Helper()
	status := b.Status()
	if i := slices.IndexFunc(status.Cards, func(c protocol.Card) bool { return c.ID == id }); i >= 0 && status.Stale == nil {
		return status.Cards[i]
	}
	return protocol.Card{}
}

// AwaitCard waits until this box sees a card of any box in a state.
func (b *Box) AwaitCard(id string, state lease.CardState) (card protocol.Card) {
	b.T.Helper()
	b.Await(fmt.Sprintf("%s sees %s %s", b.Name(), id, state), func() bool { card = b.Sees(id); return card.State == state })
	return card
}

// Past lists the lanes in the history, by name.
func (b *Box) Past() string {
	b.T.Helper()
	var lanes []string
	for _, e := range b.History() {
		lanes = append(lanes, e.Lane)
	}
	slices.Sort(lanes)
	return strings.Join(lanes, " ")
}
