package server

import (
	"cmp"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/marsflow/marsflow/internal/fault"
)

const loopback = "127.0.0.1"

var services = []string{"frontend", "history", "matching", "worker"}

// reservePorts listens on the public address, and finds two free ports for each service.
func reservePorts(listen string) (public net.Listener, ports []int, err error) {
	if public, err = net.Listen("tcp", withHost(listen)); err != nil {
		return nil, nil, fault.Inputf("Temporal cannot listen: %w", err)
	}
	for range 2 * len(services) {
		// Each is held until all are found, so that none is given twice.
		probe, err := net.Listen("tcp", loopback+":0")
		if err != nil {
			return nil, nil, cmp.Or(err, public.Close())
		}
		defer probe.Close()
		ports = append(ports, portOf(probe))
	}
	return public, ports, nil
}

// withHost keeps an address with no host on loopback. Other interfaces must be asked for by name.
func withHost(listen string) string {
	if listen = cmp.Or(listen, ":0"); strings.HasPrefix(listen, ":") {
		return loopback + listen
	}
	return listen
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// dialable returns an address at which this machine reaches a listener.
func dialable(listener net.Listener) string {
	if listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return loopback + ":" + strconv.Itoa(portOf(listener))
	}
	return listener.Addr().String()
}

// forward passes connections on to the frontend. Its own ports stay on loopback,
// where its membership protocol needs them, and only this one is ever exposed.
func forward(public net.Listener, frontend string) {
	for {
		outer, err := public.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outer.Close()
			inner, err := net.Dial("tcp", frontend)
			if err != nil {
				return
			}
			go func() {
				defer inner.Close()
				_, _ = io.Copy(inner, outer)
			}()
			_, _ = io.Copy(outer, inner)
		}()
	}
}

// escapePath protects a file's name inside SQLite's file: URI.
func escapePath(path string) string {
	return strings.NewReplacer("%", "%25", "?", "%3f", "#", "%23").Replace(path)
}
