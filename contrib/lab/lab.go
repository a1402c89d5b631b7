// Package lab runs a real iSCSI stack in throwaway QEMU guests, for tests that a fake cannot stand in for.
//
// The main guest is a host and, in a network namespace, the array. A second guest that is only
// a host boots on demand. Tests share the guests, one [Scene] after another. See docs/testing.md.
package lab

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const module = "github.com/lund-storage/lund"

var progress = log.New(os.Stderr, "lab: ", 0)

// Options says what kind of lab to start.
type Options struct {
	// Bare leaves lund's package out of the guests.
	Bare bool
	// Devices are QEMU arguments that add to each guest. Its next disk is vdb, and its next network card eth3.
	Devices []string
	// Packages are Debian's, beyond those that every guest has. Each list has an image of its own.
	Packages []string
}

// Lab is a set of guests. A user runs one at a time, since two would starve each other into timeouts.
type Lab struct {
	ready func() error // starts the lab, once

	dir   string // this run's sockets, logs and disks
	image string
	agent []byte
	deb   []byte // nil in a bare lab
	lock  *os.File

	release       Release
	devices       []string
	multipathConf string // empty for Debian's stock set-up, which has no such file

	main   *guest
	second *guest // nil until a scene asks for it
	soiled bool   // a scene is running, or could not be cleaned up after
	serial int    // makes names, ports and ids unique
}

// New returns a lab that starts with its first scene, so that a run which needs none waits for none.
func New(opts Options) *Lab {
	l := new(Lab)
	l.ready = sync.OnceValue(func() error { return l.start(opts) })
	return l
}

// start waits for any other lab to end, builds the image if need be, and boots the main guest.
func (l *Lab) start(opts Options) error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	l.release, err = ChosenRelease()
	if err != nil {
		return err
	}
	l.multipathConf, err = chosenMultipathConf()
	if err != nil {
		return err
	}
	l.dir, l.devices = filepath.Join(cache, "run"), opts.Devices
	if !opts.Bare {
		l.deb, err = readPackage()
		if err != nil {
			return err
		}
	}
	l.agent, err = Build(module + "/contrib/lab/agent")
	if err != nil {
		return err
	}
	l.lock, err = lock(filepath.Join(cache, "lock"))
	if err != nil {
		return err
	}
	l.image, err = image(cache, l.release, opts.Packages)
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(l.dir), os.Mkdir(l.dir, 0o700)); err != nil {
		return err
	}
	l.main, err = l.newGuest(mainHost, l.deb)
	return err
}

// Close ends the guests and lets the next lab start. The console logs stay until it does.
func (l *Lab) Close() {
	l.discardGuests()
	if l.lock != nil {
		l.lock.Close()
	}
}

func (l *Lab) discardGuests() {
	l.discardSecond()
	if l.main != nil {
		l.main.discard()
		l.main = nil
	}
}

func (l *Lab) discardSecond() {
	if l.second != nil {
		l.second.discard()
		l.second = nil
	}
}

func (l *Lab) next() int {
	l.serial++
	return l.serial
}

// Main is the body of a TestMain. It keeps a lab in *l while the tests run.
func Main(m interface{ Run() int }, opts Options, l **Lab) {
	*l = New(opts)
	code := m.Run()
	(*l).Close()
	os.Exit(code)
}

// Build compiles a Go command for the guests and returns the binary.
func Build(pkg string) ([]byte, error) { return compile("build", pkg) }

// BuildTest compiles a package's tests for the guests and returns the binary.
func BuildTest(pkg, tags string) ([]byte, error) { return compile("test", "-c", "-tags="+tags, pkg) }

func compile(verb string, args ...string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "lund-lab")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "binary")
	cmd := exec.Command("go", append([]string{verb, "-buildvcs=false", "-ldflags=-s", "-o", binary}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64", "GOAMD64=v1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cannot compile %s: %w\n%s", args[len(args)-1], err, out)
	}
	return os.ReadFile(binary)
}

func cacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "lund", "lab")
	return dir, os.MkdirAll(dir, 0o755)
}

// lock takes a lock that the kernel gives back however this process ends.
func lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		progress.Printf("waiting for another lab to end (it holds %s)", path)
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return file, nil
}

// readPackage reads $LUND_DEB, or else the newest one that was built.
func readPackage() ([]byte, error) {
	if path := os.Getenv("LUND_DEB"); path != "" {
		return os.ReadFile(path)
	}
	return ReadCheckout("dist/lund_*amd64.deb")
}

// Checkout returns the top of the repository.
func Checkout() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("cannot find the checkout: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

// ReadCheckout reads the newest file that matches a pattern, which starts at the top of the repository.
func ReadCheckout(pattern string) ([]byte, error) {
	root, err := Checkout()
	if err != nil {
		return nil, err
	}
	paths, _ := filepath.Glob(filepath.Join(root, pattern))
	var newest string
	var made time.Time
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.ModTime().Before(made) {
			newest, made = path, info.ModTime()
		}
	}
	if newest == "" {
		return nil, fmt.Errorf("there is no %s: run the tests through make, which builds it", pattern)
	}
	return os.ReadFile(newest)
}
