package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/iscsi"
	"github.com/lund-storage/lund/daemon/volume"
)

// ThisMachine returns the machine that the program runs on.
func ThisMachine() Machine {
	initiator := iscsi.New()
	return Machine{
		Root: "/", Privileged: os.Geteuid() == 0, Run: run, HasRoom: hasRoom,
		Has: func(program string) bool { return locate(program) != "" },
		Reach: func(ctx context.Context, portal volume.Portal, iface string) error {
			return reach(ctx, initiator, portal, iface)
		},
	}
}

// locate looks where systemd has lund look, since a user's PATH often lacks sbin.
func locate(program string) string {
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if path, err := exec.LookPath(dir + "/" + program); err == nil {
			return path
		}
	}
	return ""
}

func run(ctx context.Context, program string, args ...string) (string, error) {
	path := locate(program)
	if path == "" {
		return "", fmt.Errorf("%s: %w", program, exec.ErrNotFound)
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.WaitDelay = []string{"LC_ALL=C"}, time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func reach(ctx context.Context, initiator *iscsi.Initiator, portal volume.Portal, iface string) error {
	if address := portal.Address(); address.IsValid() {
		return initiator.Reach(ctx, address, iface)
	}
	addrs, err := initiator.Resolve(ctx, portal.Host)
	for _, addr := range addrs {
		err = initiator.Reach(ctx, netip.AddrPortFrom(addr, portal.Port), iface)
		if err == nil {
			break
		}
	}
	return err
}

func hasRoom(dir string) bool {
	const enough = 64 << 10
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return true // lund makes it
	}
	hasBlocks := fs.Bfree*uint64(fs.Bsize) >= enough
	hasInodes := fs.Ffree > 0 || fs.Files == 0
	return hasBlocks && hasInodes && fs.Flags&unix.ST_RDONLY == 0
}
