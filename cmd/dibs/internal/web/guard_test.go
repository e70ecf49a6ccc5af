package web

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
)

func TestAddressThatOthersCanReachNeedsATokenUnderEveryName(t *testing.T) {
	own, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for _, given := range []string{"0.0.0.0", "::", "192.0.2.1"} {
		g := newGuard(given, &net.TCPAddr{IP: net.ParseIP(given), Port: 7430}, Options{})
		page := g.protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		for _, c := range []struct {
			host, bearer string
			want         int
		}{
			{"192.0.2.1:7430", g.token, http.StatusOK}, {own, g.token, http.StatusOK}, {own + ".local.", g.token, http.StatusOK},
			{"192.0.2.1:7430", "", http.StatusUnauthorized}, {"localhost", "", http.StatusUnauthorized}, {"127.0.0.1", "", http.StatusUnauthorized},
			{"rebound.example", g.token, http.StatusForbidden},
		} {
			request, answer := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
			request.Host = c.host
			request.Header.Set("Authorization", "Bearer "+c.bearer)
			if page.ServeHTTP(answer, request); answer.Code != c.want {
				t.Errorf("on %s, %+v got %d", given, c, answer.Code)
			}
		}
	}
}
