package report

import (
	"fmt"
	"io"

	"github.com/marsflow/marsflow/internal/runs"
)

// PoolRows returns a heading and a row for each pool, or nothing if there is no pool.
func PoolRows(pools []runs.Pool) [][]string {
	if len(pools) == 0 {
		return nil
	}
	rows := [][]string{{"pool", "workers", "busy", "batches full", "tasks waited"}}
	for _, pool := range pools {
		full := "-"
		if pool.Full > 0 {
			full = fmt.Sprintf("%.0f%%", 100*pool.Full)
		}
		busy, waited := fmt.Sprintf("%.0f%%", 100*pool.Busy), fmt.Sprintf("%.1f s", pool.WaitSeconds)
		rows = append(rows, []string{pool.Name, fmt.Sprint(pool.Workers), busy, full, waited})
	}
	return rows
}

func pools(w io.Writer, s runs.Status) {
	spacedTable(w, PoolRows(s.Pools))
	if s.Advice != nil {
		fmt.Fprintln(w, Plain(s.Advice.Message))
	}
}
