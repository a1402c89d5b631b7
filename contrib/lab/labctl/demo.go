package main

import (
	"fmt"
	"strings"

	"github.com/lund-storage/lund/contrib/lab"
)

func demo(s *lab.Scene) error {
	h := s.Host
	say := func(text string) { fmt.Printf("\n# %s\n", text) }
	show := func(command string) {
		fmt.Printf("$ %s\n", command)
		if out := h.Shell("exec 2>&1; " + command); out != "" {
			fmt.Println(out)
		}
	}
	target := s.NewTarget(lab.TargetSpec{IQN: sampleIQN})

	say(fmt.Sprintf("This is stock Debian %s with lund's package installed. An array serves one LUN on three networks.", s.Release()))
	show(attachSample + " --min-paths 3")

	say("Write to the volume and read it back.")
	show("echo 'hello, array' | dd of=/dev/lund/db bs=4096 conv=sync oflag=direct status=none")
	show("dd if=/dev/lund/db bs=4096 count=1 iflag=direct status=none | tr -d '\\0'")
	h.CheckIO("/dev/lund/db", target.Disk(0))

	say("This is how lund sees it, and how multipathd does.")
	show("lunctl status db")
	show("multipathd show topology")

	say("Two networks are down while it is attached. It starts degraded, says so, and heals with no call.")
	show("lunctl detach db")
	h.Link(1).Down()
	h.Link(2).Down()
	show(attachSample)
	show("lunctl list")
	show("ip link set " + h.Link(1).Device + " up; ip link set " + h.Link(2).Device + " up")
	s.Until("all three paths", func() bool { return strings.Contains(h.Must("lunctl", "list"), "3/3") })
	show("lunctl list")

	say("A disk that holds something is never formatted. A blank one is, if you ask.")
	show("lunctl mount db /srv/db --format || true")
	show("dd if=/dev/zero of=/dev/lund/db bs=2M count=1 oflag=direct status=none")
	show("lunctl mount db /srv/db --format")
	show("findmnt /srv/db")
	show("lunctl unmount /srv/db")

	say("An exclusive volume is reserved on the array, with one key for each path.")
	show("lunctl detach db")
	show(attachSample + " --min-paths 3 --exclusive")
	show("lunctl status db")

	say("The reservation outlasts a detach. A writer that does not take it over is refused, until the LUN is released.")
	show("lunctl detach db")
	show("! " + attachSample)
	show(fmt.Sprintf("lunctl release --target %s --lun 0 --portal %s", sampleIQN, lab.Portal1))
	show(attachSample)

	say("The name is enough to detach it, and nothing is left.")
	show("lunctl detach db")
	show("iscsiadm -m session || true")
	show("iscsiadm -m node || true")
	show("dmsetup ls")
	show("lunctl list")
	h.CheckClean(target)
	return nil
}
