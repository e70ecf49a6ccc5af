package times

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

func book(b *harness.Box, flags string) protocol.Booking {
	b.T.Helper()
	return harness.Decode[protocol.Booked](b.Line(0, "reserve --json "+flags)).Booking
}

func bookings(b *harness.Box) []protocol.Booking {
	return harness.Decode[struct{ Bookings []protocol.Booking }](b.Line(0, "bookings --json")).Bookings
}

func awaitBooking(b *harness.Box, state protocol.BookingState) {
	b.T.Helper()
	b.Await("the booking is "+string(state), func() bool { return bookings(b)[0].State == state })
}

func TestWorkThatWouldRunIntoABookingStartsElsewhereOrIsToldWhy(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	booking := book(b, "--at +2h --for 1h --gpu 0 --lane paper")
	b.Gets("", "1")
	b.Gets("--timeout 3h", "1")
	for _, flags := range []string{"--timeout 1h", "--preemptible", "--lane paper"} {
		b.Gets(flags, "0")
	}
	b.Line(harness.ExitNotNow, "run --no-wait --gpu 0 -- true").Says("booked by lane paper", "no time limit", "--timeout that ends before then")
	b.Line(harness.ExitNotNow, "reserve --no-wait --gpu 0 --for 3h").Says("would run into that")

	// It keeps no card meanwhile, and is expected when the booking ends.
	wide := b.Submit("wide", "--gpus", "2")
	harness.Equal(t, "its estimate", b.Show(wide).EstimatedStart.Sub(booking.Until).Abs() < 2*time.Second, true)
	b.Gets("", "1")
	hold := b.Reserve("--gpu", "0", "--for", "1h")
	b.Line(harness.ExitNotNow, "extend --for 2h "+hold).Says("booked by lane paper")
	b.Line(0, "release "+hold)
	b.Submit("short", "--gpu", "0", "--timeout", "1h")
	b.Started("short")
	b.Line(harness.ExitNotNow, "update short --timeout 3h").Says("booked by lane paper")
	b.End("short")

	harness.Contains(t, b.Line(0, "status").Stdout(), string(booking.ID), "upcoming")
	b.Line(harness.ExitFailed, "extend --for 1h "+string(booking.ID)).Says("is a booking", "dibs release")
	b.Line(harness.ExitFailed, "cancel "+string(booking.ID)).Says("is a booking", "dibs release")
	b.Line(0, "release "+string(booking.ID)).Says("called off")
	b.Started("wide")
}

func TestOverlapIsRefusedWithASlotThatCanBeBooked(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2")
	first, second := book(b, "--at +1h --for 2h"), book(b, "--at +2h --for 4h")
	harness.Equal(t, "their cards", fmt.Sprint(first.Cards, second.Cards), "[atlas/0] [atlas/1]")
	for flags, after := range map[string]protocol.Booking{"": first, "--gpus all": second} {
		refusal := b.Line(harness.ExitNotNow, "reserve --at +150m --for 1h "+flags).Says("booked by")
		next := book(b, "--for 1h "+flags+" "+regexp.MustCompile(`--at \S+`).FindString(refusal.Stderr()))
		harness.Equal(t, "that it follows at once", next.From.Sub(after.Until) < time.Second && !next.From.Before(after.Until), true)
	}
	for flags, want := range map[string]string{
		"--at 2020-01-01T10:00 --for 1h": "has passed", "--at +400d --for 1h": "a year", "--at +1d --pid 1": "--for", "--at +1d --for 1h --mem 8G": "whole cards",
		"--at +1d --for 1h --gpus 3": "has 2", "--for 1h --user ana": "--at", "--at +1d --for 1h --user no-such-user": "no user",
	} {
		b.Line(harness.ExitUsage, "reserve "+flags).Says(want)
	}
}

func TestBookingIsLateBehindWorkThatDidNotAgreeAndPreemptsThatWhichDid(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", shortGrace)
	b.Hold("firm", "--", "--stubborn")
	guest, _ := b.Hold("guest", "--preemptible")
	b.Enqueue("earlier", "--gpus", "2")
	b.Line(0, "reserve --at +1s --for 1h --gpus 2 --lane paper").Says("lane firm", "dibs will not end it")
	awaitBooking(b, protocol.BookingLate)
	harness.Contains(t, b.Line(0, "bookings").Stdout(), "late", "in its way: run")
	until, queue := bookings(b)[0].Until, b.Status().Queue
	harness.Equal(t, "the queue", fmt.Sprint(len(queue), " ", queue[0].Lane), "1 earlier")

	b.End("firm")
	guest.Exits(harness.ExitNotNow)
	awaitBooking(b, protocol.BookingActive)
	harness.Equal(t, "its deadline", *b.Card(0).Holders[0].Deadline, until)
	harness.Equal(t, "the signals of the other", signalsOf(b, "firm"), "")
	b.Line(0, "run --lane paper -- true").Says("has begun")
	b.Gets("--gpus 2 --lane paper", "0,1")
	b.StillWaits("earlier")
	b.Line(0, "release --lane paper")
	b.Started("earlier")
	b.Line(0, "stop")
	harness.Equal(t, "the bookings", len(bookings(b)), 0)
}

func TestBookingLapsesUnlessItIsTakenUpAndGoesIfItNeverGetsItsCards(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=3", "DIBS_BOOKINGS_LAPSE=2s")
	b.Hold("firm", "--gpu", "2")
	used := book(b, "--at +0s --for 1h --gpu 0 --lane used")
	b.Line(0, "run --gpu 0 --lane used -- true")
	book(b, "--at +1s --for 1h --gpu 1 --lane absent")
	book(b, "--at +0s --for 1s --gpu 2 --lane absent")
	b.Line(0, "stop")
	b.Await("one is left", func() bool { return len(bookings(b)) == 1 })
	harness.Equal(t, "the one that is left", bookings(b)[0].ID, used.ID)
	b.With("DIBS_LANE=absent").Line(0, "history").Says("never got atlas/2", "not taken up within 2s")
}

func TestBookingsAreTheLabsAndOutlastARestoreOfAnOlderBackup(t *testing.T) {
	atlas, borg := harness.NewPair(t)
	gone := book(atlas, "--at +1d --for 1h --box borg")
	atlas.Line(0, "lab backup lab.dibs")
	borg.Line(0, "release "+string(gone.ID))
	kept := book(atlas, "--at +3s --for 1h --box borg --lane paper")
	borg.Await("borg has noted it", func() bool {
		return regexp.MustCompile(string(kept.ID)).MatchString(borg.Read("home-borg/data/journal/drain"))
	})
	atlas.Line(0, "lab restore lab.dibs")
	borg.AwaitCard("borg/0", lease.CardHeld)
	atlas.AwaitCard("borg/0", lease.CardHeld)
	listed := bookings(atlas)
	harness.Equal(t, "the bookings", fmt.Sprint(len(listed), " ", listed[0].ID), "1 "+string(kept.ID))
	borg.Gets("--lane paper", "0")
}

func TestChangeOfDaylightSavingMovesNoBooking(t *testing.T) {
	b := harness.NewBox(t, "TZ=Europe/Berlin")
	zone, err := time.LoadLocation("Europe/Berlin")
	harness.Must(t, err)
	_, change := time.Now().Add(72 * time.Hour).In(zone).ZoneBounds()
	year, month, day := change.Date()
	eve, noon := time.Date(year, month, day-1, 12, 0, 0, 0, zone), time.Date(year, month, day+1, 12, 0, 0, 0, zone)
	for _, from := range []time.Time{eve, noon} {
		b.Line(0, "reserve --for 24h --at "+from.Format("2006-01-02T15:04")).Says(from.Format("15:04 MST"))
	}
	b.Line(0, "stop")
	listed := bookings(b.With("TZ=America/New_York"))
	harness.Equal(t, "the starts", listed[0].From.Equal(eve) && listed[1].From.Equal(noon), true)
	harness.Equal(t, "the length across the change", listed[0].Until.Sub(listed[0].From), 24*time.Hour)
}

func TestLaneUsesItsBookingWhateverIsStillOnSomeOfItsCards(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=3", "DIBS_BOOKINGS_LAPSE=1s")
	b.Hold("firm", "--gpu", "0")
	b.Hold("paper", "--gpu", "1")
	book(b, "--at +0s --for 1h --gpus 3 --lane paper")
	awaitBooking(b, protocol.BookingLate)
	b.Gets("--lane paper", "2")
	b.Line(harness.ExitNotNow, "run --no-wait -- true").Says("booked by lane paper")
	b.End("firm")
	awaitBooking(b, protocol.BookingActive)
	b.Gets("--lane paper --gpus 2", "0,2")

	b.End("paper")
	b.AwaitState(0, lease.CardHeld)
	harness.Equal(t, "the reservation", b.Card(0).Holders[0].Hold, bookings(b)[0].ID)
}

func TestBookingDoesNotLapseWhileItsLaneWaits(t *testing.T) {
	b := harness.NewBox(t, "DIBS_CARDS=2", "DIBS_BOOKINGS_LAPSE=2s")
	book(b, "--at +5h --for 1h --gpus 2 --lane later")
	b.Submit("paper", "--gpu", "0")
	awaited := book(b, "--at +0s --for 1h --gpu 0 --lane paper")
	book(b, "--at +1s --for 1h --gpu 1 --lane absent")
	b.Await("one has lapsed", func() bool { return len(bookings(b)) == 2 })
	harness.Equal(t, "the one that is left", bookings(b)[0].ID, awaited.ID)
}
