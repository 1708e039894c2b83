//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/runs"
)

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

func awaitListener(t *testing.T, address string) {
	until(t, address+" listens", func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
}

func awaitReadiness(t *testing.T, address, answer string) {
	t.Helper()
	until(t, "the worker says: "+answer, func() bool {
		response, err := http.Get("http://" + address + "/readyz")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body))) == answer+"\n"
	})
}

func (u *user) serve(address string, args ...string) *process {
	p := u.start(append([]string{"serve", "--listen", address}, args...)...)
	until(u.t, "the server is up", func() bool { return p.out.String() != "" })
	return p
}

func (u *user) waitsFor(name, command string) {
	u.t.Helper()
	until(u.t, "the run waits for "+command, func() bool {
		time.Sleep(time.Second)
		return slices.ContainsFunc(u.status(name).WaitingFor, func(wait string) bool { return strings.HasSuffix(wait, command) })
	})
}

func TestARunOutlivesItsWorkersAndTemporalsDatabase(t *testing.T) {
	t.Parallel()
	u, address := newUser(t), freeAddress()
	server := u.serve(address, "--pools", "control,trainer,tools")
	const train = "train tiny.yaml --json --detach --set training.learning_rate=1e-6 --set training.steps="
	if first, second := u.run(0, train+"100000"), u.run(0, train+"100000"); decode[runs.Status](first).Link != decode[runs.Status](second).Link {
		t.Error("two commands with one name made two runs")
	}
	check(os.Rename(u.path("model"), u.path("moved"))) // workers must make do with the store's copy

	var logs []*output
	worker := func(args ...string) *process {
		p := u.elsewhere().start(append([]string{"worker", "--json", "--temporal", address, "--store", u.path(".marsflow/store")}, args...)...)
		logs = append(logs, &p.log)
		return p
	}
	steps := func() int { return len(u.stored("tiny/agents/policy/steps/*/commit.json")) }
	advance := func() {
		from := steps()
		until(t, "the run takes more steps", func() bool { return steps() >= from+3 })
	}
	probed := freeAddress()
	sampler := worker("--pools", "sampler")
	u.waitsFor("tiny", "--pools tools --allow-user-code")
	worker("--pools", "tools", "--allow-user-code", "--health-listen", probed)
	awaitReadiness(t, probed, "ready")
	advance()

	check(sampler.Process.Signal(syscall.SIGTERM))
	if code := sampler.exitCode(); code != 0 {
		t.Errorf("the sampler exited with %d:\n%s", code, &sampler.log)
	}
	u.waitsFor("tiny", "marsflow worker --pools sampler")
	worker("--pools", "sampler")
	advance()

	server.kill()
	check(os.RemoveAll(u.path(".marsflow/serve/temporal")))
	if state := u.status("tiny").State; state != runs.Interrupted {
		t.Errorf("with nothing running, the run is %s", state)
	}
	awaitReadiness(t, probed, "Temporal does not answer")
	u.serve(address, "--pools", "control,trainer,tools")
	u.run(0, "resume tiny --detach")
	advance()
	awaitReadiness(t, probed, "ready")

	if stopped := decode[runs.Status](u.run(0, "stop tiny --json")); stopped.State != runs.Stopped {
		t.Errorf("after stop, the run is %s", stopped.State)
	}
	pools := u.status("tiny").Pools
	if i := slices.IndexFunc(pools, func(p runs.Pool) bool { return p.Name == "sampler" }); i < 0 || pools[i].Workers != 1 || pools[i].Busy == 0 {
		t.Errorf("one sampler has worked after another, but the pools are %+v", pools)
	}
	t.Log(u.run(0, "status tiny", "share a device").out.String())
	u.run(0, fmt.Sprint(train, steps()+2, " --set agents.policy.model=./moved"))
	u.run(0, "wait tiny --timeout 3m")
	u.run(0, "audit tiny")
	if decoded, again := decodedAgain(logs, nil); decoded == 0 || len(again) > 0 {
		t.Errorf("of %d segments, these were decoded again: %v", decoded, again)
	}
}
