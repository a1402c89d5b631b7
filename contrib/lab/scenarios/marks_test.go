//go:build lab

package scenarios

import (
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// What a mount leaves on the disk, and when, is up to the kernel. This holds each release's to what lund expects.
func TestMarksOnTheRealKernel(t *testing.T) {
	binary, err := lab.BuildTest("github.com/lund-storage/lund/daemon/filesystems", "lab")
	if err != nil {
		t.Fatal(err)
	}
	_, u := begin(t)
	u.Install("filesystems.test", binary)

	output := u.Must("env", "TMPDIR=/var/tmp", "filesystems.test", "-test.v", "-test.run", "^TestKernel")

	t.Log(output)
	contains(t, "the output", output, "--- PASS: TestKernelMarkFollowsMountsAndCrashes")
}
