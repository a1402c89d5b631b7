package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"

	"golang.org/x/term"

	"github.com/lund-storage/lund/contrib/lab"
)

func shell(s *lab.Scene) error {
	stdin := int(os.Stdin.Fd())
	columns, rows, err := term.GetSize(stdin)
	if err != nil {
		return errors.New("the lab's shell needs a terminal")
	}
	s.NewTarget(lab.TargetSpec{IQN: sampleIQN, LUNs: []int{0, 1, 2}})
	conn, err := net.Dial("unix", s.Host.TerminalSocket())
	if err != nil {
		return err
	}
	defer conn.Close()

	fmt.Printf(`This is a throwaway Debian %s guest with lund installed. An array serves LUNs 0 to 2
on the networks net1, net2 and net3. Leaving the shell ends the lab. Try:

%s
lunctl status db
ip link set net2 down

`, s.Release(), attachSample)

	saved, err := term.MakeRaw(stdin)
	if err != nil {
		return err
	}
	defer term.Restore(stdin, saved) //nolint:errcheck // nothing could be done about it
	// The shell's exit, not the end of either stream, ends the lab.
	go func() { _, _ = io.Copy(conn, os.Stdin) }()
	go func() { _, _ = io.Copy(os.Stdout, conn) }()

	// The shell leads a session, so the terminal that it opens first becomes its controlling one.
	script := fmt.Sprintf("exec <>/dev/ttyS1 >&0 2>&0; stty rows %d cols %d; cd; TERM=xterm exec bash --login", rows, columns)
	s.Host.Exec(lab.Command{Args: []string{"bash", "-c", script}, Timeout: math.MaxInt64})
	return nil
}
