package holder

import (
	"context"
	"errors"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dibs-gpu/dibs/lease"
)

// A static program reads only /etc/passwd and /etc/group. For users of LDAP, SSSD and the like, it asks getent and id, which load the system's modules.

// Account is a user of this box.
type Account struct {
	lease.User
	Group lease.GroupID
}

// ErrNoAccount is the box's answer that it has no such user. Any other error means that it has not answered.
var ErrNoAccount = errors.New("there is no such user")

// AccountOf finds a user by id. It waits for a directory service for at most patience, and with none gives what is known already.
func AccountOf(id lease.UserID, patience time.Duration) (Account, error) {
	return findAccount(user.LookupId, string(id), patience)
}

// AccountNamed is AccountOf for a name. A number is never taken for an id.
func AccountNamed(name string, patience time.Duration) (Account, error) {
	account, err := findAccount(user.Lookup, name, patience)
	if err == nil && string(account.ID) == name && account.Name != name {
		return Account{}, ErrNoAccount
	}
	return account, err
}

func findAccount(inFiles func(string) (*user.User, error), key string, patience time.Duration) (Account, error) {
	found, err := inFiles(key)
	if err == nil {
		return Account{lease.User{ID: lease.UserID(found.Uid), Name: found.Username}, lease.GroupID(found.Gid)}, nil
	}
	line, err := askDirectory(patience, "getent", "passwd", "--", key)
	if fields := strings.Split(line, ":"); len(fields) > 3 {
		return Account{lease.User{ID: lease.UserID(fields[2]), Name: fields[0]}, lease.GroupID(fields[3])}, nil
	} else if err == nil {
		err = ErrNoAccount
	}
	return Account{}, err
}

// Groups are those that the user would have after logging in, the main one first.
func (a Account) Groups(patience time.Duration) []lease.GroupID {
	inFiles, _ := (&user.User{Uid: string(a.ID), Username: a.Name, Gid: string(a.Group)}).GroupIds()
	listed, _ := askDirectory(patience, "id", "-G", "--", a.Name)
	groups := []lease.GroupID{a.Group}
	for _, id := range append(inFiles, strings.Fields(listed)...) {
		if !slices.Contains(groups, lease.GroupID(id)) {
			groups = append(groups, lease.GroupID(id))
		}
	}
	return groups
}

const (
	answerLife = 10 * time.Second
	// A directory that is down says that there is no such user, so an answer outlasts that for a while.
	answerGrace   = time.Hour
	longestLookup = time.Minute
)

// lookup is a command's last output, and its latest run.
type lookup struct {
	output          string
	asked, answered time.Time
	// done is closed when that run has ended.
	done chan struct{}
}

var directory = struct {
	sync.Mutex
	lookups map[string]*lookup
}{lookups: map[string]*lookup{}}

var errSilentDirectory = errors.New("the directory of users does not answer")

// askDirectory runs each command at most once at a time. Patience counts from the start of that run, so a hung directory costs it once.
func askDirectory(patience time.Duration, command ...string) (string, error) {
	if runtime.GOOS != "linux" {
		return "", nil
	}
	key := strings.Join(command, " ")
	directory.Lock()
	l := directory.lookups[key]
	if l == nil {
		l = &lookup{}
		directory.lookups[key] = l
	}
	if l.done == nil || !l.running() && time.Since(l.asked) > answerLife {
		l.asked, l.done = time.Now(), make(chan struct{})
		go l.run(command)
	}
	done, deadline := l.done, l.asked.Add(patience)
	directory.Unlock()
	select {
	case <-done:
	case <-time.After(time.Until(deadline)):
	}
	directory.Lock()
	defer directory.Unlock()
	if l.output == "" && l.running() {
		return "", errSilentDirectory
	}
	return l.output, nil
}

func (l *lookup) running() bool {
	select {
	case <-l.done:
		return false
	default:
		return true
	}
}

func (l *lookup) run(command []string) {
	ctx, cancel := context.WithTimeout(context.Background(), longestLookup)
	defer cancel()
	program, err := exec.LookPath(command[0])
	if err != nil {
		program = "/usr/bin/" + command[0] // a coordinator may have been started with no PATH
	}
	output, err := exec.CommandContext(ctx, program, command[1:]...).Output()
	directory.Lock()
	defer directory.Unlock()
	if err == nil {
		l.output, l.answered = strings.TrimSpace(string(output)), time.Now()
	} else if time.Since(l.answered) > answerGrace {
		l.output = ""
	}
	close(l.done)
}
