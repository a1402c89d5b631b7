package linux

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
)

// hostID names this machine for as long as its machine id lasts. It is derived from that id
// because machine-id(5) asks that the id itself is never shown.
func hostID() (string, error) {
	const path = "/etc/machine-id"
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	id, err := hex.DecodeString(strings.TrimSpace(string(data)))
	if err != nil || len(id) != 16 {
		return "", fmt.Errorf("%s holds no machine id; run systemd-machine-id-setup", path)
	}
	mac := hmac.New(sha256.New, id)
	mac.Write([]byte("org.lund.iscsi1"))
	return hex.EncodeToString(mac.Sum(nil)[:16]), nil
}
