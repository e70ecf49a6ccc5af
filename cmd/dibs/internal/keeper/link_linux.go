package keeper

import (
	"encoding/json"
	"os"
	"os/signal"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

// order goes from the wrapper to the keeper.
type order struct {
	Start  *Start         `json:",omitempty"`
	Signal syscall.Signal `json:",omitempty"`
	// Except is a process group that has had the signal already.
	Except int `json:",omitempty"`
}

// report goes from the keeper to the wrapper. One with an Outcome is the last.
type report struct {
	Started   lease.Process `json:",omitzero"`
	Suspended bool          `json:",omitempty"`
	Outcome   *Outcome      `json:",omitempty"`
}

// send ignores failure: either side carries on without the other.
func send[Message order | report](link *os.File, message Message) {
	_ = json.NewEncoder(link).Encode(message)
}

// receive returns a channel of the other side's messages, and one that is closed once that side is gone.
func receive[Message order | report](link *os.File) (<-chan Message, <-chan struct{}) {
	messages, gone := make(chan Message, 16), make(chan struct{})
	go func() {
		defer close(gone)
		defer close(messages)
		// The first use of a type is slow in encoding/json, and should not fall in the hand-off.
		_, _ = json.Marshal(order{})
		_, _ = json.Marshal(report{})
		for decoder := json.NewDecoder(link); ; {
			var message Message
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages, gone
}

// Signals catches the signals that are passed on to a command. One that was
// ignored on entry, as under nohup, is left so, and the command inherits that.
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGABRT} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// Ends reports whether a signal asks a process to end. Those go to the whole
// tree. The others are messages, which would kill a worker that does not expect them.
func Ends(sig os.Signal) bool {
	return sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 && sig != syscall.SIGALRM
}

func number(sig os.Signal) syscall.Signal {
	n, _ := sig.(syscall.Signal)
	return n
}
