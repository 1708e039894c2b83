package server

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/api/enums/v1"
)

func newPool(t *testing.T) *sqlx.DB {
	database := filepath.Join(t.TempDir(), "temporal.db")
	if err := createDatabase(database, "default", searchAttributes{"Own": enums.INDEXED_VALUE_TYPE_KEYWORD}); err != nil {
		t.Fatal(err)
	}
	if err := openDatabase(database); err != nil {
		t.Fatal(err)
	}
	pool, err := poolOf(configure(database, make([]int, 2*len(services))).Persistence.DataStores["sqlite"].SQL)
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

func selectAll[T any](t *testing.T, from sqlx.Queryer, query string, args ...any) (all []T) {
	t.Helper()
	if err := sqlx.Select(from, &all, query, args...); err != nil {
		t.Fatal(err)
	}
	return all
}

func TestTheServersConnectionKeepsItsStatementsAndItsPragmas(t *testing.T) {
	pool := newPool(t)
	const query = "SELECT value FROM json_each('[1, 2, 3]') LIMIT ?"
	idle := func() (statement sqliteStmt, count int) {
		conn, err := pool.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.Raw(func(raw any) error {
			statement, count = raw.(*cachingConn).idle[query], len(raw.(*cachingConn).idle)
			return nil
		})
		return statement, count
	}
	one := selectAll[int](t, pool, query, 1)
	first, _ := idle()
	two := selectAll[int](t, pool, query, 2)
	if second, _ := idle(); first == nil || first != second || len(one) != 1 || len(two) != 2 {
		t.Errorf("got %v from %v, and %v from %v", one, first, two, second)
	}
	for i := range 2 * maxStatements {
		selectAll[int](t, pool, fmt.Sprint("SELECT ", i))
	}
	if _, count := idle(); count > maxStatements {
		t.Errorf("it keeps %d statements", count)
	}
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "1"} {
		if got := selectAll[string](t, pool, "PRAGMA "+pragma)[0]; got != want {
			t.Errorf("%s is %s", pragma, got)
		}
	}
}

func TestAStatementRunsAgainWhileItsRowsAreBeingRead(t *testing.T) {
	tx := newPool(t).MustBegin()
	defer func() { _ = tx.Rollback() }()
	const query = "SELECT value FROM json_each(?)"
	selectAll[int](t, tx, query, "[0]")
	rows, err := tx.Query(query, "[1, 2]")
	if err != nil {
		t.Fatal(err)
	}
	var got []int
	for value := 0; rows.Next() && rows.Scan(&value) == nil; {
		got = slices.Concat(got, []int{value}, selectAll[int](t, tx, query, "[7]"))
	}
	if !slices.Equal(got, []int{1, 7, 2, 7}) {
		t.Errorf("got %v", got)
	}
}

func TestWorkflowsAreIndexedOnlyByWhatTheyAreListedBy(t *testing.T) {
	names := selectAll[string](t, newPool(t), "SELECT name FROM pragma_index_list('executions_visibility') WHERE origin = 'c'")
	if len(names) != len(listedBy)+2 || !slices.Contains(names, "default_idx") { // that, and the one for Own
		t.Errorf("got %v", names)
	}
}
