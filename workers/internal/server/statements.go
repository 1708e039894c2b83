package server

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"strings"

	"github.com/jmoiron/sqlx"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	persistence "go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/resolver"
)

// This file keeps prepared statements. Temporal prepares none, and SQLite's driver would compile each one every time.

// maxStatements bounds a connection's cache. An insert of several rows has another text for each count of rows.
const maxStatements = 256

// poolOf returns the connection pool that Temporal's plugin shares among all users of a database, for the life of the
// process. It is a private field.
func poolOf(settings *config.SQL) (*sqlx.DB, error) {
	db, err := persistence.NewSQLDB(sqlplugin.DbKindMain, settings, resolver.NewNoopResolver(), log.NewNoopLogger(),
		metrics.NoopMetricsHandler)
	if err != nil {
		return nil, err
	}
	field := reflect.ValueOf(db).Elem().FieldByName("db")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*sqlx.DB]() {
		return nil, errors.New("this version of Temporal keeps its SQLite connections elsewhere: build with v1.32.1")
	}
	return (*sqlx.DB)(field.UnsafePointer()), nil
}

// cacheStatements gives a pool that is not in use yet a connection that keeps its statements.
func cacheStatements(pool *sqlx.DB, source string) error {
	plain := pool.DB
	if _, done := plain.Driver().(connector); done {
		return nil
	}
	pool.DB = sql.OpenDB(connector{sqlite: plain.Driver(), source: source})
	pool.SetMaxOpenConns(1) // as the plugin has it, since SQLite takes one writer
	return plain.Close()
}

// connector opens connections that keep their statements.
type connector struct {
	sqlite driver.Driver
	source string
}

func (c connector) Driver() driver.Driver { return c }

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.Open(c.source) }

func (c connector) Open(source string) (driver.Conn, error) {
	opened, err := c.sqlite.Open(source)
	if err != nil {
		return nil, err
	}
	return &cachingConn{sqliteConn: opened.(sqliteConn), idle: map[string]sqliteStmt{}}, nil
}

// sqliteConn leaves out the driver's Exec and Query, so database/sql prepares every statement and then closes it.
type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.SessionResetter
	driver.Validator
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// cachingConn needs no lock, because database/sql makes one call at a time on a connection and its statements.
type cachingConn struct {
	sqliteConn
	idle map[string]sqliteStmt // by text; one that is in use is not here
}

func (c *cachingConn) Prepare(query string) (driver.Stmt, error) {
	statement, found := c.idle[query]
	if !found {
		// SQLite compiles a statement again whenever its limit is bound, unless that is an expression.
		prepared, err := c.sqliteConn.Prepare(strings.ReplaceAll(query, "LIMIT ?", "LIMIT +?"))
		if err != nil {
			return nil, err
		}
		statement = prepared.(sqliteStmt)
	}
	delete(c.idle, query)
	return &cachedStmt{sqliteStmt: statement, conn: c, query: query}, nil
}

func (c *cachingConn) closeIdle() (err error) {
	for _, statement := range c.idle {
		err = errors.Join(err, statement.Close())
	}
	clear(c.idle)
	return err
}

func (c *cachingConn) Close() error { return errors.Join(c.closeIdle(), c.sqliteConn.Close()) }

// cachedStmt goes back to its connection's cache when it is closed.
type cachedStmt struct {
	sqliteStmt
	conn  *cachingConn
	query string
}

func (s *cachedStmt) Close() (err error) {
	if s.conn.idle[s.query] != nil {
		return s.sqliteStmt.Close()
	}
	if len(s.conn.idle) >= maxStatements {
		err = s.conn.closeIdle()
	}
	s.conn.idle[s.query] = s.sqliteStmt
	return err
}

// ExecContext lets a write finish, which takes microseconds. To interrupt it, the driver would start a goroutine.
func (s *cachedStmt) ExecContext(_ context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.sqliteStmt.ExecContext(context.Background(), args)
}
