//go:build upgrade

package releases

import (
	"testing"

	"github.com/dibs-gpu/dibs/cmd/dibs/e2e/internal/harness"
)

func TestReleasedCoordinatorIsNotAskedForAPeriodWithAnEnd(t *testing.T) {
	b := installing(harness.NewBox(t), *released)
	b.Reserve("--for", "1h")
	upgrade(b)
	b.Line(harness.ExitProtocol, "report --month 2024-02").Says("periods", "dibs stop")
	b.Line(0, "report --from 2024-02-01")
	b.Line(0, "stop")
	b.Line(0, "report --month 2024-02")
}
