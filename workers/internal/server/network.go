package server

import (
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/marsflow/marsflow/internal/fault"
)

const loopback = "127.0.0.1"

var services = []string{"frontend", "history", "matching", "worker"}

// Temporal binds its ports a moment after they are found free, and panics if one has been taken. So they lie below
// those that the system hands to new connections, and this process goes through them in turn, from a random one.
const firstPort, portCount = 20000, 12000

var (
	portOffset = rand.IntN(portCount)
	portsTried atomic.Int64
)

// reservePorts listens on the public address, and finds two free ports for each service.
func reservePorts(listen string) (public net.Listener, ports []int, err error) {
	if public, err = net.Listen("tcp", withHost(listen)); err != nil {
		return nil, nil, fault.Inputf("Temporal cannot listen: %w", err)
	}
	for range portCount {
		port := firstPort + (portOffset+int(portsTried.Add(1)))%portCount
		var probe net.Listener
		probe, err = net.Listen("tcp", onLoopback(port))
		if err == nil && probe.Close() == nil {
			ports = append(ports, port)
		}
		if len(ports) == 2*len(services) {
			return public, ports, nil
		}
	}
	return nil, nil, errors.Join(errors.New("Temporal finds too few free ports"), err, public.Close())
}

// withHost keeps an address with no host on loopback. Other interfaces must be asked for by name.
func withHost(listen string) string {
	if listen == "" || strings.HasPrefix(listen, ":") {
		return loopback + cmp.Or(listen, ":0")
	}
	return listen
}

func onLoopback(port int) string { return loopback + ":" + strconv.Itoa(port) }

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// dialable returns an address at which this machine reaches a listener.
func dialable(listener net.Listener) string {
	if listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return onLoopback(portOf(listener))
	}
	return listener.Addr().String()
}

// forward passes connections on to the frontend. Its own ports stay on loopback,
// and only this one is ever exposed.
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
