package commands

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dibs-gpu/dibs/cmd/dibs/internal/cli"
	"github.com/dibs-gpu/dibs/cmd/dibs/internal/render"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
)

// bookingList is the JSON form of dibs bookings.
type bookingList struct {
	protocol.Envelope
	Bookings []protocol.Booking `json:"bookings"`
}

func (a *app) bookingsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bookings",
		Short: "List the lab's bookings",
		Long:  "List the lab's bookings. dibs reserve --at makes one, and dibs release calls one off.",
		Args:  cobra.NoArgs,
		RunE: a.Action(func(command *cobra.Command, _ []string) error {
			status, err := a.Client.ShortStatus(command.Context(), 1)
			if err != nil {
				return err
			}
			if status.Stale != nil {
				cli.Say("this is the last known state: " + status.Stale.Reason)
			}
			if len(status.Bookings) == 0 {
				cli.Say("there are no bookings")
			}
			list := bookingList{Bookings: append([]protocol.Booking{}, status.Bookings...)}
			list.Stamp()
			return show(a, list, render.Bookings(status.Bookings, style()))
		}),
	}
}

func (a *app) book(command *cobra.Command, book protocol.Book) error {
	if command.Flags().Changed("user") && strings.TrimSpace(book.User) == "" {
		return cli.Usage("--user is empty")
	}
	// The caller's own lane is not the other user's.
	if book.User != "" && !command.Flags().Changed("lane") {
		book.Lane = ""
	}
	booked, err := a.Client.Book(command.Context(), book)
	if err != nil {
		return err
	}
	b := booked.Booking
	cli.Say(fmt.Sprintf("booked %s for lane %s (%s) from %s until %s", strings.Join(b.Cards, ","), b.Lane, b.User, lease.Moment(b.From), lease.Moment(b.Until)))
	for _, notice := range booked.Notices {
		cli.Say(notice)
	}
	return show(a, booked, string(b.ID)+"\n")
}
