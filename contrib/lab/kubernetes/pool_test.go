//go:build kubernetes

package kubernetes

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// pool is the package's example of a pool, on a target of the lab.
type pool struct {
	admin
	target *lab.Target
}

func (a admin) newPool(luns ...int) pool {
	a.t.Helper()
	p := pool{a, a.NewTarget(lab.TargetSpec{
		IQN: "iqn.2026-01.org.example:pool", Portals: []string{lab.Portal1, lab.Portal2}, LUNs: luns, CHAP: lab.CHAP{User: "pool", Secret: exampleSecret},
	})}
	p.ApplyText(p.installed("pool/secret", 0))
	p.ApplyText(p.installed("pool/class", 0))
	p.StartProvisioner()
	return p
}

// holders returns the names of the claims that have LUNs, by LUN. It fails the test if a LUN has two.
func (p pool) holders() map[int]string {
	p.t.Helper()
	claims := map[int]string{}
	rows := p.Kubectl("get", "pv", `--output=jsonpath={range .items[*]}{.spec.csi.volumeAttributes.lun} {.spec.claimRef.name}{"\n"}{end}`)
	for row := range strings.Lines(rows) {
		number, claim, _ := strings.Cut(strings.TrimSpace(row), " ")
		lun, _ := strconv.Atoi(number)
		equal(p.t, "the other claim of LUN "+number, claims[lun], "")
		claims[lun] = claim
	}
	return claims
}

func (p pool) claimsThatAre(phase string) []string {
	p.t.Helper()
	return strings.Fields(p.Kubectl("get", "pvc", `--output=jsonpath={.items[?(@.status.phase=="`+phase+`")].metadata.name}`))
}

// waitUntil looks once a second, since kubectl is dear and the guests need the CPU.
func (a admin) waitUntil(what string, done func() bool) {
	a.t.Helper()
	a.Within(patience, what, func() error {
		if done() {
			return nil
		}
		time.Sleep(time.Second)
		return errors.New("not yet")
	})
}

func TestTwentyClaimsShareTenLUNsThroughCrashes(t *testing.T) {
	const metrics = "127.0.0.1:9721"
	a := begin(t)
	a.Host.WriteFile("/etc/lund/kubernetes.env", "PROVISIONER_METRICS_ADDRESS="+metrics+"\n", 0o644)
	p := a.newPool(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 30)
	scribble := func(lun int) {
		p.Host.Shell(`for mb in 0 13 31; do echo old data | dd of="$1" bs=1M seek=$mb conv=notrunc,fsync status=none; done`, p.target.Disk(lun).File)
	}
	scribble(11)
	kill := func() {
		p.Host.Shell("systemctl kill --signal=KILL lund-provisioner; systemctl restart lund-provisioner")
	}
	var claims []Object
	for i := range 20 {
		claims = append(claims, Object{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": Object{"name": fmt.Sprint("c", i), "namespace": p.Namespace}, "spec": Object{
			"storageClassName": "pool", "accessModes": []string{"ReadWriteOnce"}, "resources": Object{"requests": Object{"storage": "1Mi"}},
		}})
	}

	p.ApplyText(Object{"apiVersion": "v1", "kind": "List", "items": claims}.String())
	p.Within(patience, "the first LUN to be given", func() error {
		if !strings.Contains(p.Host.Journal("--unit=lund-provisioner"), "gave a claim a LUN") {
			return errors.New("none is")
		}
		return nil
	})
	kill()

	t.Log("LUNs given before the crash:", len(p.holders()))
	p.waitUntil("ten claims to be bound", func() bool { return len(p.claimsThatAre("Bound")) == 10 })
	holders, pending := p.holders(), p.claimsThatAre("Pending")
	equal(t, "the LUNs that were given", slices.Sorted(maps.Keys(holders)), []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10})
	equal(t, "the claims that have them", slices.Sorted(maps.Values(holders)), slices.Sorted(slices.Values(p.claimsThatAre("Bound"))))
	equal(t, "how many claims wait", len(pending), 10)
	p.waitUntil("a waiting claim to be told why", func() bool {
		return strings.Contains(p.Events("PersistentVolumeClaim", pending[0]), "the free sizes are: none; 10 LUNs are in use; LUN 11 holds data")
	})
	p.waitUntil("the metrics to count the LUNs", func() bool {
		served := p.Host.Must("bash", "-c", `exec 3<>"/dev/tcp/${0/:/\/}"; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`, metrics)
		return strings.Contains(served, `lund_pool_luns{class="pool",state="used"} 10`) && strings.Contains(served, `state="free"} 0`)
	})

	scribble(3)
	p.Host.Shell(`echo type=83 | sfdisk --quiet "$1"`, p.target.Disk(3).File) // whose partitions hold the device during the wipe
	p.Kubectl("delete", "pvc", holders[3])
	p.Until("the wipe to begin", func() bool { return strings.Contains(p.Host.Journal("--unit=lund"), "wipe-lund-") })
	kill()
	p.target.Map(12, p.NewDisk(lab.DiskSpec{}))

	p.waitUntil("two more claims to be bound", func() bool { return len(p.claimsThatAre("Pending")) == 8 })
	equal(t, "whether the freed LUN went to a waiting claim", slices.Contains(pending, p.holders()[3]), true)
	equal(t, "what is left on it", p.Host.Shell(`tr -d '\0' <"$1"`, p.target.Disk(3).File), "")
	equal(t, "whether it is still reserved", p.target.Disk(3).Reservation().Holder != 0, true)
	equal(t, "the LUN that was not blank", p.target.Disk(11).Read(0, 8), "old data")
	p.Host.Must("systemctl", "stop", "lund-provisioner")
	p.Host.WaitClean(p.target)
	p.checkAttached()
}

func TestAStatefulSetOnAPoolOutlivesANode(t *testing.T) {
	const passphrase = "words that only you know"
	a := begin(t)
	second := a.SecondNode()
	p := a.newPool([]int{}...)
	for lun := 1; lun <= 3; lun++ {
		p.target.Map(lun, p.NewDisk(lab.DiskSpec{Size: 64 << 20}))
	}
	p.Defer(func() { p.Kubectl("uncordon", p.Host.Name()) })
	p.Kubectl("cordon", p.Host.Name())
	p.ApplyText(p.installed("pool/statefulset", 48<<20))
	var old []*Pod
	for i := range 3 {
		old = append(old, p.PodOn(second.Host, fmt.Sprint("db-", i)))
	}
	p.Kubectl("uncordon", p.Host.Name())
	promised := map[string]int{}
	for _, pod := range old {
		promised[pod.Name] = pod.WaitForProgress()
	}

	began := time.Now()
	second.PowerLoss()

	var moved []*Pod
	for _, pod := range old {
		moved = append(moved, p.PodOn(p.Host, pod.Name))
		moved[len(moved)-1].WaitForStart()
		t.Log(pod.Name, "writes again after", time.Since(began).Round(time.Second))
	}
	second.Boot()
	p.Kubectl("delete", "statefulset", "db")
	for _, pod := range slices.Concat(moved, old) {
		pod.WaitGone()
	}
	second.WaitClean(p.target)
	p.Host.WaitClean(p.target)
	for lun, claim := range p.holders() {
		file, name := p.target.Disk(lun).File, strings.TrimPrefix(claim, "data-")
		equal(t, "grep's status for plain text on the array", p.Host.Run("grep", "-qaE", "lost.found|1 second", file).Code, 1)
		log := p.Host.Shell(`printf %s "$2" | cryptsetup open --readonly --key-file - "$1" opened
			debugfs -R 'cat /log' /dev/mapper/opened; udevadm settle; cryptsetup close opened`, file, passphrase)
		want := ""
		for n := 1; n <= promised[name]; n++ {
			want += fmt.Sprint(n, " second\n")
		}
		contains(t, "the log of "+name, log, want, " main")
	}
	p.Kubectl("delete", "pvc", "--all")
	p.waitUntil("the volumes to be wiped", func() bool { return len(p.holders()) == 0 })
	equal(t, "what is left on a LUN", p.Host.Shell(`tr -d '\0' <"$1" | wc -c`, p.target.Disk(1).File), "0")
	p.Host.WaitClean(p.target)
	p.checkKept(passphrase, exampleSecret)
}
