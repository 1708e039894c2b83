package server

import (
	"net"
	"strconv"

	ui "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/server_options"
)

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
	go server.Start() //nolint:errcheck // it returns only once it is stopped
	return "http://" + dialable(probe), server.Stop, nil
}
