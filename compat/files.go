package compat

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/dibs-gpu/dibs/lease"
	"github.com/dibs-gpu/dibs/lease/holder"
)

// A local disk answers in microseconds. The coordinator waits this long for a share that has hung.
const readPatience, writePatience = 500 * time.Millisecond, 2 * time.Second

var errHung = errors.New("its file system does not answer")

// files does all of one lock's I/O on a thread of its own. Under root on Linux that
// thread takes the user's ids, so the kernel decides what may be read and written.
type files struct {
	jobs chan func(walker, error)
	// pending is the job that did not answer in time. No other is started until it has.
	pending chan struct{}
}

func newFiles(id lease.UserID, group lease.GroupID) *files {
	f := &files{jobs: make(chan func(walker, error), 1)}
	onSpareThread(func() {
		w, err := become(cmp.Or(id, holder.Self()), group)
		for job := range f.jobs {
			job(w, err)
		}
	})
	return f
}

func (f *files) close() { close(f.jobs) }

// do returns errHung if work has not finished in time. Its results must not be touched then.
func (f *files) do(patience time.Duration, work func(walker) error) error {
	if f.pending != nil {
		select {
		case <-f.pending:
		default:
			return errHung
		}
	}
	var err error
	done := make(chan struct{})
	f.pending = done
	f.jobs <- func(w walker, unusable error) {
		defer close(done)
		if err = unusable; err == nil {
			err = work(w)
		}
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-done:
		return err
	case <-timer.C:
		return errHung
	}
}

func (f *files) read(path, inner string) contents {
	var c contents
	switch err := f.do(readPatience, func(w walker) error { return w.look(&c, path, inner) }); {
	case errors.Is(err, errHung):
		return contents{trouble: err.Error()}
	case err != nil:
		return contents{trouble: "it cannot be read: " + err.Error(), folder: c.folder, instance: c.instance}
	default:
		return c
	}
}

func (f *files) write(path string, change Change) error {
	return f.do(writePatience, func(w walker) error { return w.inFolder(path, func(p place) error { return p.apply(change) }) })
}

func (f *files) rehearse(path string) error {
	return f.do(writePatience, func(w walker) error {
		return w.inFolder(path, func(p place) error {
			draft, err := p.stage("\n", "")
			p.discard(draft, "")
			return err
		})
	})
}

// onlyName returns that of the line's file in a lock that is a folder.
func onlyName(list *os.File) (string, error) {
	switch names, _ := list.Readdirnames(2); len(names) {
	case 0:
		return "", errors.New("it is an empty folder")
	case 1:
		return names[0], nil
	default:
		return "", errors.New("it is a folder with several files; set legacy.file to the one that has the line")
	}
}
