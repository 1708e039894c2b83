//go:build unix

package workers_test

import "testing"

// BenchmarkControlPlane is BenchmarkScale's work at a size that takes under a minute: with 192 episodes in flight, 384
// end and are replaced, over 3 steps. An episode has one group. bench/control_plane.mk also builds this file into an
// earlier commit.
func BenchmarkControlPlane(b *testing.B) {
	const replacing = "end one and start the next"
	costs := holdInFlight(b, 192, 384)
	b.ReportMetric(costs["ms of CPU to "+replacing], "cpu-ms/group")
	b.ReportMetric(costs["ms to "+replacing], "ms/group")
	b.ReportMetric(costs["store requests to "+replacing], "store-requests/group")
}
