// Package server runs a real Temporal server, on SQLite, and its web UI. It is
// slow to build, so it stands alone.
package server

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	ui "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/server_options"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/temporal"
)

const (
	clusterName = "marsflow"
	retention   = 7 * 24 * time.Hour
)

// settings cut the server's delays and its CPU time, and keep it from calling out.
var settings = map[string]any{
	"history.transferProcessorMaxPollRPS":  1000,
	"matching.numTaskqueueReadPartitions":  1,
	"matching.numTaskqueueWritePartitions": 1,
	"frontend.enableServerVersionCheck":    false,
	// The default is over 100,000 workflows in memory, closed ones too. One that is not there is read from SQLite.
	"history.hostLevelCacheMaxSize": 2048,
	// A resumed episode reuses its ID at once.
	"history.workflowIdReuseMinimalInterval": time.Duration(0),
	// A queue copies its finished tasks whenever a new one comes, until it acknowledges them. The default is 30 s.
	"history.transferProcessorUpdateAckInterval":   time.Second,
	"history.visibilityProcessorUpdateAckInterval": time.Second,
	"history.timerProcessorUpdateAckInterval":      5 * time.Second,
	// Each worker of a queue grows a deep stack again after a garbage collection, and SQLite serves one at a time.
	"history.transferProcessorSchedulerWorkerCount":   32,
	"history.visibilityProcessorSchedulerWorkerCount": 8,
	"history.timerProcessorSchedulerWorkerCount":      8,
	// Events go from one service to the next as they are stored.
	"history.sendRawHistoryBetweenInternalServices": true,
	// These serve replication, and the health checks and metrics of a cluster.
	"history.enableTransitionHistory":                  false,
	"history.enableChasm":                              false,
	"history.externalPayloadsEnabled":                  false,
	"system.historyHealthSignalMetricsEnabled":         false,
	"system.persistenceHealthSignalMetricsEnabled":     false,
	"system.persistenceHealthSignalAggregationEnabled": false,
}

// ballast is never touched. It lets the heap grow by its size more between collections, which the server's small heap
// would have several times a second. A higher GOGC would let a model's large buffers grow in proportion too.
var ballast = sync.OnceValue(func() []byte { return make([]byte, 64<<20) })

// searchAttributes are a namespace's own, with their types.
type searchAttributes = map[string]enums.IndexedValueType

// Start starts a server with one namespace, and returns the address to dial.
func Start(database, listen, namespace string, attributes searchAttributes, overrides map[string]any) (
	address string, stop func(), err error,
) {
	if err := createDatabase(database, namespace, attributes); err != nil {
		return "", nil, fmt.Errorf("creating Temporal's database %s: %w", database, err)
	}
	if err := openDatabase(database); err != nil {
		return "", nil, fmt.Errorf("opening Temporal's database %s: %w", database, err)
	}
	listener, ports, err := reservePorts(listen)
	if err != nil {
		return "", nil, err
	}
	ballast()
	dynamic := dynamicconfig.StaticClient{}
	for _, values := range []map[string]any{settings, overrides} {
		for key, value := range values {
			dynamic[dynamicconfig.MakeKey(key)] = value
		}
	}
	server, err := temporal.NewServer(
		temporal.WithConfig(configure(database, ports)),
		temporal.ForServices(temporal.DefaultServices),
		temporal.WithStaticHosts(hostsOf(ports)),
		temporal.WithLogger(log.NewNoopLogger()),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*config.Config) authorization.ClaimMapper {
			return authorization.NewNoopClaimMapper()
		}),
		temporal.WithDynamicConfigClient(dynamic),
	)
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return "", nil, errors.Join(fmt.Errorf("starting Temporal on %s: %w", database, err), listener.Close())
	}
	address = onLoopback(ports[0])
	if listen != "" {
		go forward(listener, address)
		address = dialable(listener)
	}
	return address, func() { _, _ = listener.Close(), server.Stop() }, nil
}

// configure puts every service on loopback. The first port is the one that clients dial.
func configure(database string, ports []int) *config.Config {
	frontend := onLoopback(ports[0])
	only := cluster.ClusterInformation{Enabled: true, InitialFailoverVersion: 1, RPCAddress: frontend}
	c := &config.Config{
		Persistence: config.Persistence{
			DefaultStore: sqliteplugin.PluginName, VisibilityStore: sqliteplugin.PluginName, NumHistoryShards: 1,
			DataStores: map[string]config.DataStore{sqliteplugin.PluginName: {SQL: sqlConfig(database)}},
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10, MasterClusterName: clusterName, CurrentClusterName: clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{clusterName: only},
		},
		DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
		PublicClient:        config.PublicClient{HostPort: frontend},
		Services:            map[string]config.Service{},
	}
	c.Global.Membership = config.Membership{MaxJoinDuration: 30 * time.Second, BroadcastAddress: loopback}
	for i, name := range services {
		rpc := config.RPC{GRPCPort: ports[2*i], MembershipPort: ports[2*i+1], BindOnIP: loopback}
		c.Services[name] = config.Service{RPC: rpc}
	}
	return c
}

// hostsOf tells the services where the others are, which they would otherwise learn by gossiping all the time.
func hostsOf(ports []int) map[primitives.ServiceName]static.Hosts {
	hosts := map[primitives.ServiceName]static.Hosts{}
	for i, name := range services {
		hosts[primitives.ServiceName(name)] = static.SingleLocalHost(onLoopback(ports[2*i]))
	}
	return hosts
}

// usualUIPort is where Temporal's own development server has its UI.
const usualUIPort = 8233

// StartUI serves the web UI on the host of listen, at the usual port if that is free.
func StartUI(frontend, listen, namespace string) (url string, stop func(), err error) {
	host, _, err := net.SplitHostPort(withHost(listen))
	if err != nil {
		return "", nil, err
	}
	// The library ends the process if its port is taken, so the port is tried first.
	probe, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(usualUIPort)))
	if err != nil {
		if probe, err = net.Listen("tcp", net.JoinHostPort(host, "0")); err != nil {
			return "", nil, err
		}
	}
	server := ui.NewServer(server_options.WithConfigProvider(&uiconfig.Config{
		TemporalGRPCAddress: frontend, Host: host, Port: portOf(probe), DefaultNamespace: namespace,
		EnableUI: true, HideLogs: true, DisableNewsFetch: true, CORS: uiconfig.CORS{CookieInsecure: true},
	}))
	if err := probe.Close(); err != nil {
		return "", nil, err
	}
	go func() { _ = server.Start() }() // it returns only once it is stopped
	return "http://" + dialable(probe), server.Stop, nil
}
