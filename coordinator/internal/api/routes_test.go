package api

import (
	"testing"

	"github.com/dibs-gpu/dibs/coordinator/internal/daemon"
)

func TestEveryRouteThatIsServedHasItsTerms(t *testing.T) {
	for route := range (Parts{Daemon: &daemon.Daemon{}}).routes(&crowd{}) {
		if _, known := route.Terms(); !known {
			t.Errorf("%s is not in protocol's table, so anybody could call it", route)
		}
	}
}
