package keeper

import (
	"encoding/json"
	"os"
	"syscall"

	"github.com/dibs-gpu/dibs/lease"
)

// link joins a keeper to the process that started it. On Unix its two files are one socket.
type link struct{ in, out *os.File }

// order goes from the wrapper to the keeper.
type order struct {
	Start  *Start         `json:",omitempty"`
	Signal syscall.Signal `json:",omitempty"`
	// Except is a process group that has had the signal already.
	Except int `json:",omitempty"`
	// Alone sends it to the command, and to none of its descendants.
	Alone bool `json:",omitempty"`
}

// report goes from the keeper to the wrapper. One with an Outcome is the last.
type report struct {
	Started   lease.Process `json:",omitzero"`
	Suspended bool          `json:",omitempty"`
	Outcome   *Outcome      `json:",omitempty"`
}

// send ignores failure: either side carries on without the other.
func send[Message order | report](l link, message Message) {
	_ = json.NewEncoder(l.out).Encode(message)
}

// receive returns a channel of the other side's messages, and one that is closed once that side is gone.
func receive[Message order | report](l link) (<-chan Message, <-chan struct{}) {
	messages, gone := make(chan Message, 16), make(chan struct{})
	go func() {
		defer close(gone)
		defer close(messages)
		// The first use of a type is slow in encoding/json, and should not fall in the hand-off.
		_, _ = json.Marshal(order{})
		_, _ = json.Marshal(report{})
		for decoder := json.NewDecoder(l.in); ; {
			var message Message
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages, gone
}

func number(sig os.Signal) syscall.Signal {
	n, _ := sig.(syscall.Signal)
	return n
}
