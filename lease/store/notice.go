package store

import "time"

// Notice is news for a lane, which its next call takes away.
type Notice struct {
	User string    `json:"user"`
	Lane string    `json:"lane"`
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// NoticeID sorts by time.
type NoticeID string

// Post leaves a notice.
func (c *Change) Post(id NoticeID, n Notice) { put(c, key(notices, id), n, false) }

// Dismiss removes one, unless another box has been quicker.
func (c *Change) Dismiss(id NoticeID) {
	c.unchanged(key(notices, id))
	c.delete(key(notices, id))
}
