package server

import (
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"slices"

	"go.temporal.io/server/common/config"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"
)

// pragmas do not wait for the disk at each write. A power cut may roll the database back, which a run survives.
var pragmas = map[string]string{
	"journal_mode": "wal", "synchronous": "normal", "temp_store": "memory",
	"locking_mode":       "exclusive", // it has one connection, which so takes no lock for each transaction
	"cache_size":         "-16000",    // kB
	"wal_autocheckpoint": "4000",      // pages
}

func sqlConfig(database string) *config.SQL {
	attributes := maps.Clone(pragmas)
	attributes["mode"] = "rwc"
	return &config.SQL{
		PluginName: sqliteplugin.PluginName, DatabaseName: escapePath(database), ConnectAttributes: attributes,
	}
}

// sourceOf returns what Temporal's plugin makes of sqlConfig for SQLite's driver.
func sourceOf(database string) string {
	query := url.Values{"mode": {"rwc"}, "_time_format": {"sqlite"}}
	for _, name := range slices.Sorted(maps.Keys(pragmas)) {
		query.Add("_pragma", name+"="+pragmas[name])
	}
	return "file:" + escapePath(database) + "?" + query.Encode()
}

// openDatabase opens the connection that the server will use.
func openDatabase(database string) error {
	pool, err := poolOf(sqlConfig(database))
	if err != nil {
		return err
	}
	return cacheStatements(pool, sourceOf(database))
}

// createDatabase builds the schema under another name, so that a crash cannot leave half of one.
func createDatabase(database, namespace string, attributes searchAttributes) error {
	if _, err := os.Stat(database); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := sqlConfig(database + ".new")
	partial.ConnectAttributes = map[string]string{"mode": "rwc", "journal_mode": "memory", "synchronous": "off"}
	for _, leftover := range []string{".new", "-wal", "-shm"} {
		if err := os.RemoveAll(database + leftover); err != nil {
			return err
		}
	}
	if err := sqlite.SetupSchema(partial); err != nil {
		return err
	}
	described, err := sqlite.NewNamespaceConfig(clusterName, namespace, false, attributes)
	if err != nil {
		return err
	}
	described.Detail.Config.Retention = durationpb.New(retention)
	if err := sqlite.CreateNamespaces(partial, described); err != nil {
		return err
	}
	ownColumns := slices.Collect(maps.Keys(described.Detail.Config.CustomSearchAttributeAliases))
	if err := keepIndexes(partial, slices.Concat(listedBy, ownColumns)); err != nil {
		return err
	}
	return os.Rename(database+".new", database)
}

// listedBy are the columns by which the web UI's pages find workflows.
var listedBy = []string{
	"workflow_id", "workflow_type_name", "status", "parent_workflow_id", "root_workflow_id",
	"TemporalNamespaceDivision",
}

// keepIndexes drops the indexes of the list of workflows, but for its order and some columns. There are over 50, and
// each is written three times for every workflow. A filter on another column still works, by a scan.
func keepIndexes(settings *config.SQL, columns []string) error {
	pool, err := poolOf(settings)
	if err != nil {
		return err
	}
	var indexes []struct{ Name, Field string }
	err = pool.Select(&indexes, `SELECT list.name AS name, info.name AS field
		FROM pragma_index_list('executions_visibility') AS list, pragma_index_info(list.name) AS info
		WHERE list.origin = 'c' AND info.seqno = 1 AND info.name IS NOT NULL`) // the namespace comes first in each
	for _, index := range indexes {
		if err == nil && !slices.Contains(columns, index.Field) {
			_, err = pool.Exec("DROP INDEX " + index.Name)
		}
	}
	return err
}
