package lab

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	//go:embed image.sh
	recipe string
	//go:embed init.sh
	initScript []byte
	//go:embed overlay
	overlay embed.FS
)

// image returns the directory of the guests' image, which it builds if the cache lacks it.
func image(cache string, release Release, packages []string) (string, error) {
	extra := strings.Join(packages, ",")
	sum := sha256.Sum256([]byte(recipe + release.Suite() + extra))
	dir := filepath.Join(cache, fmt.Sprintf("image-%x", sum[:8]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	progress.Printf("building a Debian %s image in %s, as root; this takes a few minutes, once", release, dir)
	args := []string{"sh", "-c", recipe, "image.sh", dir, fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), release.Suite(), extra}
	if os.Getuid() != 0 {
		args = append([]string{"sudo"}, args...)
	}
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build the image: %w\n%s", err, lastLines(string(out), 40))
	}
	return dir, nil
}

// initramfs packs what a guest needs to mount its disk, and the files that make it a lab guest.
// It is made at every run, so that a change to the agent or the overlay needs no new image.
func (l *Lab) initramfs(m machine) ([]byte, error) {
	var a archive
	if err := a.addTree(os.DirFS(filepath.Join(l.image, "initramfs")), 0o755); err != nil {
		return nil, err
	}
	if err := a.addTree(overlay, 0o644); err != nil {
		return nil, err
	}
	a.add("init", unix.S_IFREG|0o755, initScript)
	a.add("overlay/usr/local/sbin/lab-agent", unix.S_IFREG|0o755, l.agent)
	a.add("overlay/etc/hostname", unix.S_IFREG|0o644, []byte(m.name+"\n"))
	a.add("overlay/etc/hosts", unix.S_IFREG|0o644, []byte("127.0.0.1 localhost "+m.name+"\n::1 localhost\n"))
	a.add("overlay/etc/machine-id", unix.S_IFREG|0o444, fmt.Appendf(nil, "1ab%029d\n", m.number))
	a.add("overlay/etc/iscsi", unix.S_IFDIR|0o755, nil)
	a.add("overlay/etc/iscsi/initiatorname.iscsi", unix.S_IFREG|0o600, []byte("InitiatorName="+m.initiator()+"\n"))
	if l.multipathConf != "" {
		a.add("overlay/etc/multipath.conf", unix.S_IFREG|0o644, []byte(l.multipathConf))
	}
	a.add("TRAILER!!!", 0, nil)
	return a.Bytes(), nil
}

// archive is a cpio archive in the "newc" format.
type archive struct{ bytes.Buffer }

func (a *archive) add(name string, mode uint32, data []byte) {
	pad := func() { a.Write(make([]byte, -a.Len()&3)) }
	a.WriteString("070701")
	// inode, mode, owner, group, links, time, size, four device numbers, name size, checksum
	for _, field := range []int{a.Len(), int(mode), 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(a, "%08x", field)
	}
	a.WriteString(name + "\x00")
	pad()
	a.Write(data)
	pad()
}

func (a *archive) addTree(tree fs.FS, fileMode uint32) error {
	return fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			a.add(path, unix.S_IFDIR|0o755, nil)
			return nil
		}
		data, err := fs.ReadFile(tree, path)
		a.add(path, unix.S_IFREG|fileMode, data)
		return err
	})
}
