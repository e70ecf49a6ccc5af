//go:build netns

package partitions

import (
	"net/url"
	"strings"
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// nginx has nothing but what the manual asks for, and its own files.
const nginx = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server {
		listen 192.0.2.2:80;
		location /gpus/ { proxy_pass http://192.0.2.1:7430/; proxy_set_header Host $host; }
	}
}
`

func TestPageIsServedOverANetworkAndThroughAProxy(t *testing.T) {
	base, n := harness.NewBox(t), newNetwork(t)
	atlas, proxy, laptop := n.plug(base.Sibling("atlas")), n.plug(base.Sibling("proxy")), n.plug(base.Sibling("laptop"))
	atlas.Serve().Hold("judge")
	server := atlas.Start("web", "--listen", "0.0.0.0:7430", "--allow-host", "lab.example")
	atlas.Await("it has printed its address", func() bool { return strings.HasSuffix(server.Stdout(), "\n") })
	printed, err := url.Parse(strings.TrimSpace(server.Stdout()))
	harness.Must(t, err)
	proxy.Write("nginx.conf", nginx)
	proxy.Spawn(proxy.Command("nginx", "-e", "stderr", "-p", proxy.Dir, "-c", "nginx.conf"))

	curl := func(arguments ...string) *harness.Process {
		argv := []string{"curl", "--silent", "--no-buffer", "--noproxy", "*", "--resolve", "lab.example:80:192.0.2.2"}
		return laptop.Spawn(laptop.Command(append(argv, arguments...)...))
	}
	answer := func(arguments ...string) string {
		request := curl(append(arguments, "--location", "--output", "body", "--write-out", "%{http_code} %{url_effective}")...)
		<-request.Done
		return request.Stdout()
	}
	const direct, proxied = "http://192.0.2.1:7430/", "http://lab.example/gpus/"
	laptop.Await("the proxy asks for the token", func() bool { return answer(proxied) == "401 "+proxied })
	harness.Equal(t, "the answer without the proxy", answer(direct+"metrics"), "401 "+direct+"metrics")
	harness.Equal(t, "the answer to another name", answer("--header", "Host: rebound.example", direct)[:3], "403")
	for _, page := range []string{direct, proxied} {
		harness.Equal(t, "where the token leads", answer("--cookie-jar", "jar", page+"?q=judge&"+printed.RawQuery), "200 "+page+"?q=judge")
		events := curl("--cookie", "jar", page+"events?q=judge")
		laptop.Await("the first event has come, unbuffered", func() bool { return strings.Contains(events.Stdout(), "card-atlas/0") })
		laptop.Kill(events.Identity)
	}
}
