//go:build unix

package keeper

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A signal does not say whether it was sent to one process or to its whole
// group. The witness is an idle process in the wrapper's group: a signal that it
// gets too has reached the command already.

const (
	witnessArgument = "witness"
	// together is how far apart the two may notice one signal.
	together = 100 * time.Millisecond
)

func init() {
	if len(os.Args) == 2 && os.Args[1] == witnessArgument {
		witnessMain()
	}
}

// witnessMain writes a zero byte once it listens, and then each signal's number, until its stdin is closed.
func witnessMain() {
	signals := Signals()
	_, _ = os.Stdout.Write([]byte{0})
	_ = os.Chdir("/")
	go func() {
		for sig := range signals {
			_, _ = os.Stdout.Write([]byte{byte(number(sig))})
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

type delivery struct {
	signal syscall.Signal
	at     time.Time
}

// witness is the wrapper's side. Its zero value has no process.
type witness struct {
	process    *exec.Cmd
	deliveries chan delivery
	seen       map[syscall.Signal]time.Time
	// terminal says that the wrapper had one when the command started.
	terminal bool
}

func (w *witness) summon() {
	w.terminal = hasTerminal()
	self, _ := os.Executable()
	process := exec.Command(self, witnessArgument)
	_, err1 := process.StdinPipe()
	stdout, err2 := process.StdoutPipe()
	if err1 != nil || err2 != nil || process.Start() != nil {
		return
	}
	deliveries := make(chan delivery, 64)
	w.process, w.deliveries, w.seen = process, deliveries, map[syscall.Signal]time.Time{}
	go func() {
		defer close(deliveries)
		for n := make([]byte, 1); ; {
			if _, err := stdout.Read(n); err != nil {
				return
			}
			deliveries <- delivery{syscall.Signal(n[0]), time.Now()}
		}
	}()
}

// pass forwards a signal to those of the command's processes that have not had it.
func (w *witness) pass(sig os.Signal, forward func(order)) {
	// A second signal would cut a clean-up short. And Ctrl-C is not for children that have left the terminal.
	// Nor is a hangup, which a shell passes to its jobs' groups, and the kernel to a session's leader.
	hangup := sig == syscall.SIGHUP && w.terminal
	if !w.received(number(sig)) {
		forward(order{Signal: number(sig), Alone: hangup && !hasTerminal()})
	} else if !fromKeyboard(sig) {
		forward(order{Signal: number(sig), Except: unix.Getpgrp(), Alone: hangup})
	}
}

// received reports whether the whole group got a signal that has just reached the wrapper.
func (w *witness) received(sig syscall.Signal) bool {
	arrived := time.Now()
	for patience := time.After(together); w.process != nil && arrived.Sub(w.seen[sig]) > together; {
		select {
		case s, more := <-w.deliveries:
			if more {
				w.seen[s.signal] = s.at
			} else {
				w.dismiss()
			}
		case <-patience:
			_, listening := w.seen[0]
			return !listening && fromKeyboard(sig)
		}
	}
	// With no witness, only the terminal's signals are known to go to the group.
	return w.process != nil || fromKeyboard(sig)
}

func (w *witness) dismiss() {
	if w.process != nil {
		_, _ = w.process.Process.Kill(), w.process.Wait()
		w.process = nil
	}
}
