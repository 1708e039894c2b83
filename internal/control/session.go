package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/workers"
	"github.com/marsflow/marsflow/workflows"
)

// uiVariable gives the URL of the web UI of an external server, for links.
const uiVariable = "MARSFLOW_UI_URL"

// Temporal finds the server to work on: the one at Address, or else an embedded one that has a folder in Home.
type Temporal struct{ Home, Address string }

// session is a connection to a Temporal server.
type session struct {
	client.Client
	address, namespace, ui string
	folder                 string // in the home, if the server is an embedded one
	private                bool   // the server ends with the command that started it
	hosted                 bool   // the server and all pools run in this process
	closers                []func()
}

func (s *session) close() {
	if s == nil {
		return
	}
	for _, release := range slices.Backward(s.closers) {
		release()
	}
}

// link returns a workflow's page in the web UI, if it is known where that is.
func (s *session) link(workflowID string) string {
	if s.ui == "" {
		return ""
	}
	return fmt.Sprintf("%s/namespaces/%s/workflows/%s", s.ui, s.namespace, url.PathEscape(workflowID))
}

const privateName = "private"

// An embedded server has a folder in the home, with a lock that it holds while it runs, and its address.
func (t Temporal) serveFolder() string           { return filepath.Join(t.Home, "serve") }
func (t Temporal) privateFolder(n string) string { return filepath.Join(t.Home, privateName, n) }
func lockIn(folder string) *flock.Flock          { return flock.New(filepath.Join(folder, "lock")) }
func addressFile(folder string) string           { return filepath.Join(folder, "server.json") }

// locked reports whether a server is running in a folder.
func locked(folder string) bool {
	lock := lockIn(folder)
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

var errLocked = errors.New("its lock is taken")

// startServer runs a server in a folder of the home, and connects to it. A fresh one starts empty.
func startServer(ctx context.Context, folder string, fresh bool, listen string,
	logger *slog.Logger) (s *session, err error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, fault.Inputf("the home folder cannot be used: %w", err)
	}
	lock := lockIn(folder)
	waiting, cancel := context.WithTimeout(ctx, time.Second) // `status` takes the lock for an instant
	defer cancel()
	if got, err := lock.TryLockContext(waiting, 50*time.Millisecond); !got {
		if errors.Is(err, context.DeadlineExceeded) {
			err = errLocked
		}
		return nil, err
	}
	database := filepath.Join(folder, "temporal")
	opened := &session{closers: []func(){func() { _ = lock.Close() }}}
	defer func() {
		if err != nil {
			opened.close()
		}
	}()
	if fresh {
		opened.closers = append(opened.closers, func() { _ = os.RemoveAll(database) })
		err = os.RemoveAll(database)
	}
	if err := errors.Join(err, os.RemoveAll(addressFile(folder)), os.MkdirAll(database, 0o777)); err != nil {
		return nil, err
	}
	options := workers.ServerOptions{Database: filepath.Join(database, "temporal.db"), Listen: listen, UI: true}
	server, err := workers.StartServer(options)
	if err != nil {
		return nil, err
	}
	opened.closers = append(opened.closers, server.Stop, func() { _ = os.Remove(addressFile(folder)) })
	data, _ := json.Marshal(server) // two strings
	if err := os.WriteFile(addressFile(folder), data, 0o666); err != nil {
		return nil, err
	}
	if s, err = dialEmbedded(ctx, folder, logger); err == nil {
		s.hosted = true
		s.closers = append(opened.closers, s.closers...)
	}
	return s, err
}

// dialEmbedded connects to the server in a folder of the home, and returns nil if none runs there.
func dialEmbedded(ctx context.Context, folder string, logger *slog.Logger) (*session, error) {
	for locked(folder) {
		var server workers.Server
		if data, _ := os.ReadFile(addressFile(folder)); json.Unmarshal(data, &server) == nil {
			options := client.Options{HostPort: server.Address, Namespace: workers.Namespace}
			options.ConnectionOptions = workers.LocalConnection()
			if s, err := dial(ctx, options, server.UI, logger); err == nil {
				s.folder = folder
				s.private = filepath.Base(filepath.Dir(folder)) == privateName
				return s, nil
			}
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil { // it is starting, or ending
			return nil, err
		}
	}
	return nil, nil
}

// dialShared connects to the server that --temporal names or that `serve` runs, and returns nil if there is neither.
func (t Temporal) dialShared(ctx context.Context, logger *slog.Logger) (*session, error) {
	if t.Address == "" {
		return dialEmbedded(ctx, t.serveFolder(), logger)
	}
	return dialExternal(ctx, t.Address, logger)
}

// dialToWrite is dialShared for a command that starts workflows or works for them.
func (t Temporal) dialToWrite(ctx context.Context, logger *slog.Logger) (*session, error) {
	s, err := t.dialShared(ctx, logger)
	if err != nil || t.Address == "" {
		return s, err
	}
	if err := s.checkCanWrite(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// connect finds the server to work on. With none to share, it starts a private one, under a name that is its lock.
func (t Temporal) connect(ctx context.Context, name string, detach bool) (*session, error) {
	busy := fault.Inputf("%s is already running in another process; follow it with: marsflow wait %[1]s", name)
	if locked(t.privateFolder(name)) {
		return nil, busy
	}
	if s, err := t.dialToWrite(ctx, nil); s != nil || err != nil {
		return s, err
	} else if detach {
		return nil, fault.Inputf("--detach needs a Temporal server that outlives this command: " +
			"run `marsflow serve --pools control,sampler,trainer,tools` first, or give --temporal")
	}
	s, err := startServer(ctx, t.privateFolder(name), true, "", nil)
	if errors.Is(err, errLocked) {
		err = busy
	}
	return s, err
}

// dialRun connects to the server that a run would be on, and returns nil if none is known.
func (t Temporal) dialRun(ctx context.Context, name string) (*session, error) {
	if s, err := dialEmbedded(ctx, t.privateFolder(name), nil); s != nil || err != nil {
		return s, err
	}
	return t.dialShared(ctx, nil)
}

func dial(ctx context.Context, options client.Options, ui string, logger *slog.Logger) (*session, error) {
	options.Namespace = cmp.Or(options.Namespace, client.DefaultNamespace)
	options.Logger = log.NewStructuredLogger(cmp.Or(logger, slog.New(slog.DiscardHandler)))
	c, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("no Temporal server answers at %s: %w", options.HostPort, err)
	}
	closers := []func(){c.Close}
	return &session{Client: c, address: options.HostPort, namespace: options.Namespace, ui: ui, closers: closers}, nil
}

// searchable reports whether the server knows our search attributes. It asks for any
// that are missing, for later runs: a server takes a while to use a new one, and may refuse.
func (s *session) searchable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list := &operatorservice.ListSearchAttributesRequest{Namespace: s.namespace}
	known, err := s.OperatorService().ListSearchAttributes(ctx, list)
	if err != nil {
		return false
	}
	missing := workflows.SearchAttributes()
	for name := range known.GetCustomAttributes() {
		delete(missing, name)
	}
	if len(missing) > 0 {
		add := &operatorservice.AddSearchAttributesRequest{Namespace: s.namespace, SearchAttributes: missing}
		_, _ = s.OperatorService().AddSearchAttributes(ctx, add)
	}
	return len(missing) == 0
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
