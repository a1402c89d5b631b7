//go:build lab

package scenarios

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/contract"
	spec "github.com/lund-storage/lund/daemon/volume"
)

// The engine's tests run on a fake host. This holds the real one to the same contract.
func TestRealHostKeepsTheContract(t *testing.T) {
	s, u := begin(t)
	binary, err := lab.Build("github.com/lund-storage/lund/contrib/lab/contract")
	if err != nil {
		t.Fatal(err)
	}
	u.Install("contract", binary)
	u.stop("lund")
	chap := lab.CHAP{User: "host", Secret: "the-contracts-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, CHAP: chap})
	disk := target.Disk(0)
	portals, err := spec.ParsePortals(target.Portals)
	if err != nil {
		t.Fatal(err)
	}
	stage, err := json.Marshal(contract.Stage{
		Target: target.IQN, Portals: [2]spec.Portal(portals), Closed: spec.Portal{Host: portals[0].Host, Port: 1},
		CHAP: spec.CHAP{User: chap.User, Secret: spec.Secret(chap.Secret)},
		LUN:  hosttest.LUN{WWID: disk.WWID, Size: lab.DefaultSize},
	})
	if err != nil {
		t.Fatal(err)
	}
	size := disk.Size
	acts := map[contract.Act]func(){
		contract.Cut: func() {
			u.Link(1).Down()
			u.Link(2).Down()
		},
		contract.Heal: func() {
			u.Link(1).Up()
			u.Link(2).Up()
		},
		contract.Grow: func() {
			size *= 2
			disk.Resize(size)
		},
		contract.Unmap:   func() { target.Unmap(0) },
		contract.Replace: func() { target.Map(0, s.NewDisk(lab.DiskSpec{})) },
		contract.Restore: func() { target.Map(0, disk) },
	}

	command := u.StartCommand(lab.Command{Args: []string{"contract"}, Stdin: string(stage)})
	for done := 0; ; done++ {
		var r lab.Result
		s.Until("the contract's next act, or its end", func() bool {
			r = command.Peek()
			return r.Exited || strings.Count(r.Stdout, "\n") > done
		})
		if r.Exited {
			succeeded(t, r)
			break
		}
		acts[contract.Act(strings.Fields(r.Stdout)[done])]()
		command.Signal(syscall.SIGUSR1)
	}
	u.CheckClean(target)
}
