// Command contract runs the host contract on the real stack of a lab guest. It reads the stage
// from standard input. To have an act done it prints the act, and waits for SIGUSR1.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/lund-storage/lund/daemon/host/hosttest/contract"
	"github.com/lund-storage/lund/daemon/linux"
)

func main() {
	var stage contract.Stage
	must(json.NewDecoder(os.Stdin).Decode(&stage))
	done := make(chan os.Signal, 1)
	signal.Notify(done, syscall.SIGUSR1)
	stage.Do = func(act contract.Act) {
		fmt.Println(act)
		<-done
	}
	stage.Open = open
	machine, err := linux.New(slog.Default())
	must(err)
	contract.Run(machine.Drivers(), stage, must)
}

// open leaves the device to a child, because the drivers do not count their own process as a user.
func open(device string) func() {
	file, err := os.Open("/dev/" + device)
	must(err)
	child := &exec.Cmd{Path: "/bin/sleep", Args: []string{"sleep", "infinity"}, Stdin: file}
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL} // out of SIGUSR1's way
	must(child.Start())
	must(file.Close())
	return func() {
		must(child.Process.Kill())
		_ = child.Wait() // it reports the kill
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
