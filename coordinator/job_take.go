package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/dibs-gpu/dibs/coordinator/internal/lab"
	"github.com/dibs-gpu/dibs/coordinator/internal/launch"
	"github.com/dibs-gpu/dibs/coordinator/internal/spool"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
	"github.com/dibs-gpu/dibs/lease/store"
)

// A job for another box waits in the spool of the box that it was submitted on. The box that is to run it takes it from there:
// at once if no other could, and otherwise when it has the cards. The first box gives it to one box only, and notes that before it does.

// The routes between boxes.
const (
	routeOffer protocol.Route = "/job/offer"
	routeTake  protocol.Route = "/job/take"
	routeLog   protocol.Route = "/job/log"

	boxPatience = 3 * time.Second
)

func (d *daemon) labRoutes() map[protocol.Route]http.Handler {
	return map[protocol.Route]http.Handler{routeOffer: lab.ForMembers(d.answerOffer), routeTake: lab.ForMembers(d.handOver), routeLog: lab.ForMembers(d.serveLog)}
}

// offer asks a box whether it would run a job. It has nothing secret.
type offer struct {
	protocol.Envelope
	User   string    `json:"user"`
	Dir    string    `json:"dir"`
	Needs  int       `json:"needs"`
	Lane   string    `json:"lane,omitempty"`
	Memory lease.MiB `json:"memory_mib,omitempty"`
}

func offerOf(r *lease.Request, dir string) offer {
	return offer{User: r.User.Name, Dir: dir, Needs: r.Needs(), Lane: r.Lane, Memory: r.Memory}
}

type jobName struct {
	protocol.Envelope
	ID lease.HoldID `json:"id"`
}

// parcel is a job on its way to the box that runs it.
type parcel struct {
	protocol.Envelope
	Job         lease.Job          `json:"job"`
	Umask       int                `json:"umask"`
	Manner      protocol.Manner    `json:"manner"`
	Environment [][]byte           `json:"environment"`
	Attributes  *holder.Attributes `json:"attributes,omitempty"`
}

func (d *daemon) answerOffer(ctx context.Context, _ lease.BoxID, o *offer) (*protocol.Envelope, error) {
	_, err := d.vet(ctx, o)
	return &protocol.Envelope{}, err
}

// vet returns the account that a job from another box would run as here, or why this box will not run it.
func (d *daemon) vet(ctx context.Context, o *offer) (account launch.Account, err error) {
	var cards catalog
	var unmet string
	err = d.inTurn(ctx, func() error {
		cards, unmet = d.cards.catalog(), lease.CannotMeet(lease.Request{User: lease.User{Name: o.User}, Lane: o.Lane, Count: o.Needs, Memory: o.Memory}, d.cards.slots, d.policy)
		return nil
	})
	if err != nil {
		return account, protocol.Errorf(protocol.Unavailable, "%w", err)
	}
	name, own := d.link.Identity().Name, self()
	if !d.config.Jobs.AcceptRemote {
		return account, protocol.Errorf(protocol.NotAllowed, "%s does not accept jobs from other boxes", name).With("set jobs.accept_remote: true in its config, then run there:  dibs stop")
	}
	if account, err = launch.Named(o.User); own.ID != "0" && o.User == own.Name {
		account, err = launch.Account{User: own.ID, Group: lease.GroupID(strconv.Itoa(os.Getegid()))}, nil
	}
	switch {
	case o.User == "root" || account.User == "0":
		return account, rootRefusal(name)
	case err != nil && !errors.Is(err, holder.ErrNoAccount):
		return account, protocol.Errorf(protocol.Unavailable, "on %s, %w", name, err)
	case err != nil:
		return account, protocol.Errorf(protocol.Impossible, "%s has no user %s", name, o.User).With("make that account there, or submit to another box")
	case own.ID != "0" && account.User != own.ID:
		return account, notRoot(name)
	case account.Check() != nil:
		return account, protocol.Errorf(protocol.NotAllowed, "on %s, %w", name, account.Check())
	case o.Needs > len(cards.cards) && !cards.partial:
		return account, protocol.Errorf(protocol.Impossible, "the job needs %d cards, and %s has %d", o.Needs, name, len(cards.cards))
	case unmet != "" && !cards.partial:
		return account, protocol.Errorf(protocol.Impossible, "on %s, %s", name, unmet)
	}
	return account, checkFolder(name, account, o.Dir)
}

func rootRefusal(box string) error {
	return protocol.Errorf(protocol.NotAllowed, "%s runs no job from another box as root", box).With("submit it as an ordinary user")
}

func notRoot(box string) error {
	return protocol.Errorf(protocol.NotAllowed, "the coordinator of %s is %s's and not root's, so it runs only that user's jobs", box, self().Name).
		With("use dibs run, or have root run the coordinator there:  sudo dibs service install")
}

// checkFolder looks as the job's user. It leaves a refusal to look to the job's keeper, which says the same whether or not the folder is there.
func checkFolder(box string, as launch.Account, dir string) error {
	missing := make(chan bool, 1)
	go func() {
		info, err := as.Stat(dir)
		missing <- errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir()
	}()
	select {
	case gone := <-missing:
		if gone {
			return protocol.Errorf(protocol.Impossible, "%s has no folder %s", box, dir).With("submit from a folder that is there too")
		}
		return nil
	case <-time.After(boxPatience / 2):
		return protocol.Errorf(protocol.Failed, "on %s, %w", box, errHungFolder)
	}
}

var errHungFolder = errors.New("the disk of the job's folder does not answer")

// handOver gives a job to a box, which may be this one. That box may ask again, and no other.
func (d *daemon) handOver(ctx context.Context, to lease.BoxID, n *jobName) (*parcel, error) {
	p := &parcel{}
	return p, d.inTurn(ctx, func() error {
		j := d.jobs[n.ID]
		if j == nil {
			return protocol.Errorf(protocol.JobNotFound, "%s", d.missingFiles())
		}
		entry, err := d.spool.Entry(n.ID)
		switch {
		case err != nil:
			return unreadJob(err)
		case j.here || j.heir != "" && j.heir != to || !slices.Contains(entry.Job.Hold.Among, to) || j.excuse != "" && j.excuse != unknownDependency:
			return protocol.Errorf(protocol.Busy, "another box has taken it")
		case to == d.id:
			entry.Here = true
		default:
			entry.Heir, p.Job, p.Umask, p.Manner, p.Attributes = to, entry.Job, entry.Umask, entry.Manner, entry.Attributes
			if p.Environment, err = d.spool.Environment(n.ID); err != nil {
				return unreadJob(err)
			}
		}
		if err := d.spool.Update(entry); err != nil {
			return fmt.Errorf("%s cannot note who takes it: %w", d.name, err)
		}
		j.here, j.heir = entry.Here, entry.Heir
		ring(d.stirred)
		return nil
	})
}

func unreadJob(err error) error {
	if spool.Damaged(err) {
		return protocol.Errorf(protocol.JobNotFound, "%w", err)
	}
	return protocol.Errorf(protocol.Busy, "%w", err)
}

// takes are the jobs that this box is fetching, and why it could not fetch others.
type takes struct {
	underWay map[lease.HoldID]bool
	ofJobs   map[lease.HoldID]setback
	ofBoxes  map[lease.BoxID]setback
}

func newTakes() takes {
	return takes{underWay: map[lease.HoldID]bool{}, ofJobs: map[lease.HoldID]setback{}, ofBoxes: map[lease.BoxID]setback{}}
}

func (t takes) setback(r *lease.Request) setback {
	if s := t.ofBoxes[r.Box]; s.lasts() {
		return s
	}
	return t.ofJobs[r.ID]
}

// takeJobs starts to fetch the jobs that are due here. The plan keeps their cards meanwhile.
func (d *daemon) takeJobs() {
	const mostAtOnce = 8
	if !d.current() || d.stall.lasts() || d.life.Err() != nil {
		return
	}
	maps.DeleteFunc(d.takes.ofJobs, func(_ lease.HoldID, s setback) bool { return !s.lasts() })
	for i := range d.plan.Waits {
		r := &d.plan.Waits[i].Request
		if !r.Unbound() || len(r.Among) > 1 && d.plan.Waits[i].Cause != lease.Due || len(d.takes.underWay) == mostAtOnce {
			continue
		}
		if d.takes.underWay[r.ID] || d.takes.setback(r).lasts() || r.Box != d.id && (d.jobs[r.ID] != nil || d.silence(r.Box, "") != "") {
			continue
		}
		d.takes.underWay[r.ID] = true
		request, self, s := *r, d.id, d.store
		// Not one of the workers, which a stop waits for: a look at an account can hang.
		go func() {
			entry, environment, err := d.fetch(s, request, self)
			d.update(func() {
				if delete(d.takes.underWay, request.ID); err == nil && request.Box != self {
					err = d.receive(request, entry, environment)
				}
				if err != nil {
					d.cannotTake(request, err)
				}
			})
		}()
	}
}

func (d *daemon) fetch(s *store.Store, r lease.Request, self lease.BoxID) (entry spool.Entry, environment [][]byte, err error) {
	ctx, cancel := context.WithTimeout(d.life, boxPatience)
	defer cancel()
	if r.Box == self {
		_, err := d.handOver(ctx, self, &jobName{ID: r.ID})
		return entry, nil, err
	}
	record, err := s.Job(ctx, r.ID)
	if err != nil || record == nil {
		return entry, nil, cmp.Or(err, error(protocol.Errorf(protocol.Busy, "the store has no record of it")))
	}
	account, err := d.vet(ctx, new(offerOf(&r, record.Spec.Dir)))
	if err = cmp.Or(err, protocol.CheckActionable(*record), d.spool.CheckRoom()); err != nil {
		return entry, nil, err
	}
	var p parcel
	if err := d.link.Call(ctx, r.Box, routeTake, &jobName{ID: r.ID}, &p); err != nil {
		return entry, nil, err
	}
	if p.Job.Hold.ID != r.ID || p.Job.Fingerprint != record.Fingerprint || protocol.Fingerprint(p.Job) != record.Fingerprint {
		return entry, nil, protocol.Errorf(protocol.JobStateInvalid, "the job that its box sent does not match the store's record")
	}
	p.Job.Hold.User.ID = account.User
	return spool.Entry{Job: p.Job, Account: account, Umask: p.Umask, Manner: p.Manner, Attributes: p.Attributes, Here: true}, p.Environment, nil
}

func (d *daemon) receive(r lease.Request, entry spool.Entry, environment [][]byte) error {
	// After a restore, the box that it came from may offer a job that has finished here.
	if finished := d.spool.Finished(r.ID); finished != nil && finished.Hold.Order == r.Order {
		return d.write(func(c *store.Change) {
			if _, queued := d.state.Requests[r.ID]; queued {
				c.Drop(r.ID)
				c.FinishJob(*finished)
			}
		})
	}
	if d.jobs[r.ID] != nil {
		return nil
	}
	entry.Job.Hold.Box = d.id
	if err := d.spool.Add(entry, environment); err != nil {
		return err
	}
	d.adoptEntry(entry)
	return nil
}

// cannotTake gives a job up for good if this box could never run it, and otherwise for a moment.
func (d *daemon) cannotTake(r lease.Request, cause error) {
	code := protocol.AsError(cause, protocol.Failed).Code
	s := setback{reason: fmt.Sprintf("%s cannot take it: %v", d.name, cause), until: time.Now().Add(time.Second)}
	// Every user sees why a job waits, and this cause may name its folder.
	if code == protocol.Impossible {
		s.reason = d.name + " cannot run it"
	}
	if errors.Is(cause, errHungFolder) {
		s.until = time.Now().Add(time.Minute)
	}
	d.takes.ofJobs[r.ID] = s
	switch {
	case diskFull(cause) && code == protocol.Failed:
		d.cannotStart(nil, cause)
	case code == protocol.Unavailable:
		s.until = time.Now().Add(2 * boxPatience)
		d.takes.ofBoxes[r.Box] = s
	case slices.Contains([]protocol.Code{protocol.NotAllowed, protocol.Impossible, protocol.JobNotFound, protocol.JobStateInvalid}, code):
		// Its files are also gone when another box was quicker to take it, which is no refusal.
		var waiting bool
		err := d.writeOr(func(c *store.Change) error {
			now := d.state.Requests[r.ID]
			if waiting = slices.Contains(now.Among, d.id); waiting {
				return d.narrow(c, now, func(box lease.BoxID) bool { return box == d.id }, cause.Error())
			}
			return nil
		})
		if waiting && err == nil {
			d.log.Warn("will not run a job", "job", r.ID, "reason", cause)
		}
	}
}
