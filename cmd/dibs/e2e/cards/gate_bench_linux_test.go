package cards

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

// timeCallsMain takes a number of rounds, "kept" or "new" for its connections, a key, and two URLs.
// Each round calls both, and prints how many nanoseconds longer the second took.
func timeCallsMain() {
	rounds, _ := strconv.Atoi(os.Args[1])
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: os.Args[2] == "new"}}
	call := func(url string) time.Duration {
		began := time.Now()
		request, _ := http.NewRequest(http.MethodPost, url+"/api/generate", strings.NewReader("{}"))
		request.Header.Set("Authorization", "Bearer "+os.Args[3])
		response, err := client.Do(request)
		if err != nil || response.StatusCode != http.StatusOK {
			fmt.Fprintln(os.Stderr, response, err)
			os.Exit(1)
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return time.Since(began)
	}
	call(os.Args[4]) // a process's first call is slow, wherever it goes
	for range rounds {
		direct := call(os.Args[4])
		fmt.Println(int64(call(os.Args[5]) - direct))
	}
}

// BenchmarkGate gives the median time that the gate adds to a holder's call.
func BenchmarkGate(bench *testing.B) {
	b := harness.NewBox(bench)
	server := modelServer(b)
	g := startGate(b, "--to", server, "--no-wait")
	callers := []struct{ name, script string }{
		{"kept-connection", `time-calls "$0" kept "$@"`},
		{"new-connection", `time-calls "$0" new "$@"`},
		{"new-process", `for round in $(seq "$0"); do time-calls 1 new "$@"; done`},
	}
	for _, crowd := range []int{0, 1000} {
		if crowd > 0 && testing.Short() {
			return
		}
		b.Sh(`for n in $(seq "$0"); do sleep 3600 >/dev/null 2>&1 & done`, strconv.Itoa(crowd))
		for _, caller := range callers {
			for by, key := range map[string]string{"process": "none", "key": "$DIBS_HOLD"} {
				bench.Run(fmt.Sprintf("crowd=%d/%s/by-%s", crowd, caller.name, by), func(bench *testing.B) {
					box := *b
					box.T = bench
					script := `set -e -- ` + key + ` "$@"; ` + caller.script
					run := box.Dibs(0, "run", "--", "sh", "-c", script, strconv.Itoa(bench.N), server, g.url)
					bench.ReportMetric(0, "ns/op")
					bench.ReportMetric(median(bench, run.Stdout())/float64(time.Millisecond), "added-ms")
				})
			}
		}
	}
}

func median(t testing.TB, lines string) float64 {
	var samples []float64
	for line := range strings.FieldsSeq(lines) {
		sample, err := strconv.ParseFloat(line, 64)
		harness.Must(t, err)
		samples = append(samples, sample)
	}
	slices.Sort(samples)
	return samples[len(samples)/2]
}
