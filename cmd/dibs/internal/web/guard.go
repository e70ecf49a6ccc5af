package web

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// guard decides who gets an answer.
type guard struct {
	// names are what a Host header may say, besides an address. A web site can point a name of its own at any address, and then read from it.
	names    []string
	loopback bool
	// host and port are what its URL says.
	host, port string
	token      string
}

func newGuard(given string, address *net.TCPAddr, options Options) guard {
	g := guard{loopback: address.IP.IsLoopback(), host: given, port: strconv.Itoa(address.Port), token: options.Token}
	g.names = append([]string{"localhost", given}, options.Hosts...)
	if own, err := os.Hostname(); err == nil && !g.loopback {
		if g.names = append(g.names, own, own+".local"); address.IP.IsUnspecified() {
			g.host = own
		}
	}
	// Another name for loopback is a proxy's, which others can reach.
	if g.token == "" && (!g.loopback || len(options.Hosts) > 0) {
		g.token = rand.Text()
	}
	return g
}

func (g guard) url() string {
	page := url.URL{Scheme: "http", Host: net.JoinHostPort(g.host, g.port), Path: "/"}
	if g.token != "" {
		page.RawQuery = url.Values{"token": {g.token}}.Encode()
	}
	return page.String()
}

// knows ignores the port, which an SSH tunnel changes.
func (g guard) knows(hostHeader string) bool {
	hostOf := func(text string) string { return strings.TrimSuffix((&url.URL{Host: text}).Hostname(), ".") }
	host := hostOf(hostHeader)
	if ip, err := netip.ParseAddr(host); err == nil && (ip.IsLoopback() || !g.loopback) {
		return true
	}
	return host != "" && slices.ContainsFunc(g.names, func(name string) bool { return strings.EqualFold(hostOf(name), host) })
}

func (g guard) accepts(token string) bool {
	return subtle.ConstantTimeCompare([]byte(token), []byte(g.token)) == 1
}

func (g guard) protect(next http.Handler) http.Handler {
	// Cookies do not tell ports apart.
	cookieName := "dibs-" + g.port
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		cookie, noCookie := r.Cookie(cookieName)
		bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		query := r.URL.Query()
		// A + that was typed arrives as a space, which no token has.
		typed := strings.ReplaceAll(query.Get("token"), " ", "+")
		switch inURL := g.token != "" && g.accepts(typed); {
		case !g.knows(r.Host):
			http.Error(w, "dibs web does not answer to that name. To allow it, start it with --allow-host NAME.", http.StatusForbidden)
		case inURL && r.URL.Path == "/":
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: g.token, Path: "/", MaxAge: 30 * 24 * 3600, HttpOnly: true, SameSite: http.SameSiteLaxMode})
			// Relative, so that it works under a proxy's path too. It takes the token out of the address bar.
			query.Del("token")
			header.Set("Location", strings.TrimSuffix("./?"+query.Encode(), "?"))
			w.WriteHeader(http.StatusSeeOther)
		case g.token == "", inURL, g.accepts(bearer), noCookie == nil && g.accepts(cookie.Value):
			next.ServeHTTP(w, r)
		default:
			header.Set("WWW-Authenticate", "Bearer")
			http.Error(w, "This needs a token. Open the address that dibs web printed, or send: Authorization: Bearer TOKEN", http.StatusUnauthorized)
		}
	})
}
