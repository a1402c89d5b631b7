package kubernetes

import (
	"crypto/sha256"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/contrib/lab"
)

const (
	kubernetesVersion = "1.34.3"
	etcdVersion       = "3.4.16"
)

var programNames = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"}

// programs holds the path of each of programNames.
type programs map[string]string

// findPrograms takes all from PATH or all from the cache, since a mixture of versions may not work together.
func findPrograms(cache string) (programs, error) {
	found, missing := lookIn("")
	if missing == nil {
		return found, nil
	}
	prefix := filepath.Join(cache, "kubernetes-"+kubernetesVersion+"-etcd-"+etcdVersion)
	if err := install(prefix); err != nil {
		return nil, fmt.Errorf("PATH lacks %s: %w", strings.Join(missing, ", "), err)
	}
	found, missing = lookIn(filepath.Join(prefix, "bin"))
	if missing != nil {
		return nil, fmt.Errorf("%s lacks %s: delete it and try again", prefix, strings.Join(missing, ", "))
	}
	return found, nil
}

// lookIn looks in a directory, or in PATH if it is empty.
func lookIn(dir string) (found programs, missing []string) {
	found = programs{}
	for _, name := range programNames {
		var err error
		found[name], err = exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			missing = append(missing, name)
		}
	}
	return found, missing
}

func install(prefix string) error {
	done := filepath.Join(prefix, "complete")
	if _, err := os.Stat(done); err == nil {
		return nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return errors.New("install them (Kubernetes " + kubernetesVersion + " is known to work), or install micromamba, which will fetch them")
	}
	progress.Printf("installing Kubernetes %s and etcd %s from conda-forge in %s", kubernetesVersion, etcdVersion, prefix)
	downloads := prefix + ".downloads"
	defer os.RemoveAll(downloads)
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	err := run("micromamba", "create", "--yes", "--quiet", "--root-prefix", downloads, "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", "etcd="+etcdVersion,
		"kubernetes-server="+kubernetesVersion, "kubernetes-node="+kubernetesVersion, "kubernetes-client="+kubernetesVersion)
	if err != nil {
		return fmt.Errorf("micromamba cannot install them: %w", err)
	}
	return os.WriteFile(done, nil, 0o644)
}

//go:embed node-disk.sh
var diskRecipe string

// nodeDisk returns the path of the disk with the node's programs, which it builds if the cache lacks it.
func nodeDisk(cache string, release lab.Release, kubelet string) (string, error) {
	binary, err := os.ReadFile(kubelet)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(append(binary, diskRecipe+release.Suite()...))
	disk := filepath.Join(cache, fmt.Sprintf("node-%x", sum[:8]))
	if _, err := os.Stat(disk); err == nil {
		return disk, nil
	}
	progress.Printf("building a disk with kubelet and Debian %s's containerd in %s, as root", release, disk)
	args := []string{"sh", "-c", diskRecipe, "node-disk.sh", disk, fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), release.Suite(), kubelet}
	if os.Getuid() != 0 {
		args = append([]string{"sudo"}, args...)
	}
	if err := run(args...); err != nil {
		return "", fmt.Errorf("cannot build the node's disk: %w", err)
	}
	return disk, nil
}

func run(args ...string) error {
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
