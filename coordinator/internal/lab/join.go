package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/dibs-gpu/dibs/config"
	"github.com/dibs-gpu/dibs/coordinator/internal/trust"
	"github.com/dibs-gpu/dibs/coordinator/protocol"
	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/store"
)

// move runs a change of store alone. A box that is in no lab afterwards keeps no port open.
func (l *Link) move(ctx context.Context, change func(m *membership) error) error {
	if err := l.moving.lock(ctx); err != nil {
		return err
	}
	defer l.moving.unlock()
	if err := l.seating.lock(ctx); err != nil {
		return err
	}
	defer l.seating.unlock()
	err := change(l.membership.Load())
	if !l.membership.Load().hasPort() {
		l.port.Shut()
		l.listening = ""
		l.certificate.Store(nil)
		l.problem.Store(nil)
	}
	return err
}

func alreadyMember(m *membership) error {
	if m.kind() == protocol.ExternalStore {
		return protocol.Errorf(protocol.InvalidRequest, "this box is in the lab on the etcd that store.endpoints names").With("to leave that:  dibs lab leave")
	}
	return protocol.Errorf(protocol.InvalidRequest, "this box is already in a lab").With("to see it:  dibs lab members", "to leave it:  dibs lab leave")
}

// needEmbedded refuses what only a lab with its own etcd can do.
func (l *Link) needEmbedded(instead string) error {
	switch m := l.membership.Load(); {
	case m.kind() == protocol.OwnStore:
		return noLab()
	case m.kind() == protocol.ExternalStore:
		return protocol.Errorf(protocol.InvalidRequest, "this lab uses the etcd that store.endpoints names").With(instead)
	case m.Removed:
		return removal()
	}
	return nil
}

func noLab() error {
	return protocol.Errorf(protocol.InvalidRequest, "%w", errNoLab).With("to start one:  dibs lab init --listen HOST:PORT", "to join one:  dibs lab join TOKEN --listen HOST:PORT")
}

// Init founds a lab. It does nothing if the box has one at that address already.
func (l *Link) Init(ctx context.Context, place protocol.LabPlace) error {
	listen, address, err := addresses(ctx, place)
	if err != nil {
		return err
	}
	if place.NeverVote != nil && *place.NeverVote {
		return protocol.Errorf(protocol.InvalidRequest, "the first box of a lab has to vote").With("once another has joined:  dibs lab set --never-vote")
	}
	return l.move(ctx, func(m *membership) error {
		if m.kind() == protocol.EmbeddedStore && m.Listen == listen && l.self(m).Address == address {
			return nil
		} else if m.kind() != protocol.OwnStore {
			return alreadyMember(m)
		}
		authority, err := trust.NewAuthority(time.Now())
		if err := cmp.Or(err, l.openPort(listen)); err != nil {
			return err
		}
		key, self := trust.NewSeed(), l.Identity()
		_, err = l.found(ctx, membership{Format: membershipFormat, Key: key, Authority: authority, Listen: listen, Roster: store.Roster{
			Lab: store.LabID(rand.Text()), Members: []store.Member{{Box: self.ID, Name: self.Name, Address: address, Key: key.Fingerprint()}},
		}}, noRecords)
		return err
	})
}

func noRecords(func(store.Record, error) bool) {}

// openPort is for an address that a person has just given.
func (l *Link) openPort(address string) error {
	if err := l.listen(address); err != nil {
		return protocol.Errorf(protocol.Failed, "%w", err).With("give --listen an address of this box, with a port that is free")
	}
	return nil
}

// Invite returns a token for one box.
func (l *Link) Invite(ctx context.Context, life time.Duration) (*protocol.Invitation, error) {
	// An old invitation is remembered for a while, so that its refusal can say why.
	const remembered = 7 * 24 * time.Hour
	if life <= 0 || life > protocol.LongestInvitation {
		return nil, protocol.Errorf(protocol.InvalidRequest, "an invitation must last more than 0s, and at most 30d")
	}
	if err := l.needEmbedded("a box joins it by having the same store settings, with no token"); err != nil {
		return nil, err
	}
	m, now := l.membership.Load(), time.Now().UTC()
	token := trust.NewToken(m.Authority, m.Key.Fingerprint(), l.self(m).Address)
	_, err := l.edit(ctx, func(r *store.Roster) error {
		full := len(r.Invitations) >= protocol.MostInvitations
		r.Invitations = slices.DeleteFunc(r.Invitations, func(i store.Invitation) bool {
			return now.Sub(i.Expires) > remembered || full && (i.UsedBy != "" || now.After(i.Expires))
		})
		if len(r.Invitations) >= protocol.MostInvitations {
			return protocol.Errorf(protocol.Busy, "%d invitations are open, which is the limit", len(r.Invitations)).With("use one of them, or wait until one expires")
		}
		r.Invitations = append(r.Invitations, store.Invitation{Key: token.Secret.Fingerprint(), Expires: now.Add(life)})
		return nil
	})
	return &protocol.Invitation{Token: token.Text(), Expires: now.Add(life)}, err
}

type application struct {
	protocol.Envelope
	StoreFormat int          `json:"store_format"`
	Member      store.Member `json:"member"`
	// Jobs are the box's unfinished ones.
	Jobs []lease.HoldID `json:"jobs,omitempty"`
}

type acceptance struct {
	protocol.Envelope
	Authority trust.Authority `json:"authority"`
	Roster    store.Roster    `json:"roster"`
}

const inviteAgain = "for a new one, run on a member:  dibs lab invite"

// answerJoin uses up the invitation in the transaction that enrols the box. The same box may come again with the same key.
func (l *Link) answerJoin(ctx context.Context, peer *x509.Certificate, a *application) (*acceptance, error) {
	applicant := store.Member{Box: a.Member.Box, Name: a.Member.Name, Address: a.Member.Address, Key: a.Member.Key, NeverVote: a.Member.NeverVote}
	_, badID := config.ParseBoxName(string(applicant.Box))
	_, badName := config.ParseBoxName(applicant.Name)
	_, _, badAddress := parseAddress("the address", applicant.Address)
	switch {
	case a.StoreFormat != store.Format:
		return nil, protocol.Errorf(protocol.IncompatibleProtocol, "this box writes store format %d, and the lab has format %d", a.StoreFormat, store.Format).With(sameVersion)
	case cmp.Or(badID, badName, badAddress) != nil || applicant.Box == "" || applicant.Name == "" || len(applicant.Key) != len(trust.FingerprintOf(peer)):
		return nil, protocol.Errorf(protocol.InvalidRequest, "the box's id, name, address or key is not valid").With("to give it another name:  dibs lab rename NAME")
	}
	roster, err := l.edit(ctx, func(r *store.Roster) error {
		i := slices.IndexFunc(r.Invitations, func(i store.Invitation) bool { return i.Key == trust.FingerprintOf(peer) })
		if i < 0 {
			return protocol.Errorf(protocol.NotAllowed, "the lab does not know this token").With(inviteAgain)
		}
		invitation, known := &r.Invitations[i], r.Member(applicant.Box)
		switch again := invitation.UsedBy == applicant.Box && known != nil && known.Key == applicant.Key; {
		case again:
		case invitation.UsedBy != "":
			return protocol.Errorf(protocol.NotAllowed, "the token has been used, and each admits one box").With(inviteAgain)
		case time.Now().After(invitation.Expires):
			return protocol.Errorf(protocol.NotAllowed, "the token expired at %s", invitation.Expires.Format(time.RFC3339)).With(inviteAgain)
		}
		if err := l.checkNewJobs(ctx, a.Jobs); err != nil {
			return err
		}
		invitation.UsedBy = applicant.Box
		// A laptop behind NAT can be a client all the same.
		if err := enrol(r, applicant); err != nil || applicant.NeverVote {
			return err
		}
		return l.dial(ctx, applicant.Address)
	})
	if err != nil {
		return nil, err
	}
	l.Log.Info("a box has joined", "box", applicant.Name, "address", applicant.Address)
	return &acceptance{Authority: l.membership.Load().Authority, Roster: roster}, nil
}

func (l *Link) checkNewJobs(ctx context.Context, ids []lease.HoldID) error {
	conn, err := l.online()
	if err != nil {
		return err
	}
	id, err := store.FirstKnownJob(ctx, conn.Client, ids)
	if id != "" {
		return protocol.Errorf(protocol.JobIDConflict, "this box's job %s is unfinished, and the lab has a job with the same id", id).With("wait for it or cancel it, and join again")
	}
	return err
}

// Join enrols this box. It does nothing if the token is of the lab that the box is in.
func (l *Link) Join(ctx context.Context, join protocol.LabJoin, jobs []lease.HoldID) error {
	token, err := trust.ParseToken(join.Token)
	if err != nil {
		return protocol.Errorf(protocol.InvalidRequest, "%w", err).With("copy all that this prints on a member:  dibs lab invite")
	}
	listen, address, err := addresses(ctx, join.LabPlace)
	if err != nil {
		return err
	}
	return l.move(ctx, func(m *membership) error {
		ours := slices.ContainsFunc(m.Roster.Invitations, func(i store.Invitation) bool {
			return i.Key == token.Secret.Fingerprint() && i.UsedBy == l.Identity().ID
		})
		switch {
		case m.Removed:
			return removal()
		case ours && m.Listen == listen && l.self(m).Address == address:
			return nil
		case ours:
			return protocol.Errorf(protocol.InvalidRequest, "this box has joined already, at %s", l.self(m).Address).With("to change its address:  dibs lab set --listen HOST:PORT")
		case m.kind() != protocol.OwnStore:
			return alreadyMember(m)
		}
		key, self := cmp.Or(m.Key, trust.NewSeed()), l.Identity()
		if err := cmp.Or(l.openPort(listen), l.commit(func(m *membership) { m.Key = key })); err != nil {
			return err
		}
		accepted, err := apply(ctx, token, jobs, store.Member{Box: self.ID, Name: self.Name, Address: address, Key: key.Fingerprint(), NeverVote: join.NeverVote != nil && *join.NeverVote})
		if err != nil {
			return err
		}
		defer l.cut()
		return l.commit(func(m *membership) { m.Authority, m.Roster, m.Listen = accepted.Authority, accepted.Roster, listen })
	})
}

func apply(ctx context.Context, token trust.Token, jobs []lease.HoldID, applicant store.Member) (accepted acceptance, err error) {
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	secure, err := token.Calling()
	if err != nil {
		return accepted, err
	}
	// The inviter may be between two connections to the store.
	for until := time.Now().Add(4 * time.Second); ; {
		err = post(ctx, token.Address, secure, routeJoin, &application{StoreFormat: store.Format, Member: applicant, Jobs: jobs}, &accepted)
		if !protocol.HasCode(err, protocol.Unavailable) || time.Now().After(until) || !pause(ctx, 200*time.Millisecond) {
			break
		}
	}
	_, refused := errors.AsType[*protocol.Error](err)
	switch {
	case err == nil, refused:
		return accepted, err
	case errors.Is(err, trust.ErrNotPinned):
		return accepted, protocol.Errorf(protocol.NotAllowed, "what answers at %s is not the box that made the token: %w; nothing was sent to it", token.Address, err).With(inviteAgain)
	case errors.Is(err, errTurnedAway):
		return accepted, protocol.Errorf(protocol.NotAllowed, "the lab at %s does not know this token, which may have expired long ago", token.Address).With(inviteAgain)
	default:
		return accepted, protocol.Errorf(protocol.Unavailable, "cannot reach the lab at %s: %w", token.Address, err).
			With("check that dibs runs there, and that no firewall is in the way; then run the same command again")
	}
}

// AwaitVoters gives the leader a moment to seat the voters that the roster calls for, among the boxes that answer.
func (l *Link) AwaitVoters(ctx context.Context) {
	const patience = 7 * time.Second
	if m := l.membership.Load(); m.kind() != protocol.EmbeddedStore || settled(m.Roster.Members) {
		return
	}
	calls := l.callRoll(ctx, l.membership.Load().Roster.Members)
	l.await(ctx, patience, func(m *membership) bool {
		return settled(slices.DeleteFunc(slices.Clone(m.Roster.Members), func(member store.Member) bool {
			return member.Seat.Name == "" && slices.ContainsFunc(calls, func(c call) bool { return c.Box == member.Box && c.err != nil })
		}))
	})
}
