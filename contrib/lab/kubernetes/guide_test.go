//go:build kubernetes

package kubernetes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
	"github.com/lund-storage/lund/contrib/lab/transcript"
)

// The cluster's set-up has installed the packages, so the test begins at the guide's first kubectl command.
func TestTheKubernetesGuide(t *testing.T) {
	a := begin(t)
	e := a.newExample()
	e.disk = a.NewDisk(lab.DiskSpec{Size: 1 << 30})
	e.target.Map(0, e.disk)
	a.Kubectl("delete", "--ignore-not-found", "csidriver/iscsi.lund.org", "storageclass/lund", "secret/db-chap", "role/db-chap", "rolebinding/db-chap")
	directory := e.copyManifests(t)
	page, err := lab.ReadCheckout("docs/guide-kubernetes.md")
	if err != nil {
		t.Fatal(err)
	}

	ran := 0
	for _, step := range transcript.Parse(string(page)) {
		var printed string
		switch {
		case strings.HasPrefix(step.Command, "kubectl "):
			const script = `cd "$1"; namespace=$2; kubectl() { command kubectl --namespace="$namespace" "$@"; }; eval "$3"`
			printed, err = a.plane.run("", "sh", "-c", script, "sh", directory, a.Namespace, step.Command)
		case strings.HasPrefix(step.Command, "lunctl "):
			a.waitFor(e.disk, "healthy 2/2")
			printed = a.Host.Shell(step.Command)
		default:
			continue
		}
		ran++
		if err != nil || !step.Shows(printed) {
			t.Errorf("$ %s\nprinted (error: %v):\n%s\nThe page shows:\n%s", step.Command, err, printed, step.Output)
		}
	}

	if ran < 5 {
		t.Errorf("only %d commands were found", ran)
	}
	a.Host.WaitClean(e.target)
}

// copyManifests returns a directory with the installed manifests, as a reader would have it.
func (e example) copyManifests(t *testing.T) string {
	directory := t.TempDir()
	files := map[string]string{"csidriver.yaml": e.Host.ReadFile(Manifests + "csidriver.yaml")}
	for _, name := range []string{"claim", "secret", "statefulset", "volume"} {
		files["example/"+name+".yaml"] = e.manifest(name)
	}
	err := os.Mkdir(filepath.Join(directory, "example"), 0o700)
	for name, text := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return directory
}
