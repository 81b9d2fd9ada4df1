// Judges checkpoints, proofs and envelopes with Go's libraries, which share no code with sealcell.
// It reads a JSON array of cases, and prints for each "ok" or why it was refused.
package main

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type envelope struct {
	PayloadType string
	Payload     []byte
	Signatures  []struct{ Sig []byte }
}

// A checkpoint, perhaps with a proof of a line or of an older checkpoint; or else an envelope.
type trial struct {
	Key, Checkpoint string
	OldKey, Old     string
	Line            string
	Seq             int64
	Proof           []tlog.Hash
	Envelope        *envelope
}

// tlog.ParseTree takes no origin but that of Go's own log.
func openCheckpoint(text, key string) (tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tree, err
	}
	signed, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(signed.Text, "\n")
	if len(lines) != 4 {
		return tree, errors.New("not three lines")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

func judgeEnvelope(e *envelope, key string) error {
	material, err := base64.StdEncoding.DecodeString(strings.SplitN(key, "+", 3)[2])
	if err != nil {
		return err
	}
	message := fmt.Sprintf("DSSEv1 %d %s %d %s", len(e.PayloadType), e.PayloadType, len(e.Payload), e.Payload)
	if !ed25519.Verify(material[1:], []byte(message), e.Signatures[0].Sig) {
		return errors.New("wrong signature")
	}
	return nil
}

func judge(t trial) error {
	if t.Envelope != nil {
		return judgeEnvelope(t.Envelope, t.Key)
	}
	tree, err := openCheckpoint(t.Checkpoint, t.Key)
	if err != nil {
		return err
	}
	if t.Line != "" {
		return tlog.CheckRecord(t.Proof, tree.N, tree.Hash, t.Seq, tlog.RecordHash([]byte(t.Line)))
	}
	if t.Old == "" {
		return nil
	}
	old, err := openCheckpoint(t.Old, t.OldKey)
	if err != nil {
		return err
	}
	return tlog.CheckTree(t.Proof, tree.N, tree.Hash, old.N, old.Hash)
}

func main() {
	var trials []trial
	if err := json.NewDecoder(os.Stdin).Decode(&trials); err != nil {
		log.Fatal(err)
	}
	for _, t := range trials {
		if err := judge(t); err != nil {
			fmt.Printf("refused: %q\n", err.Error())
		} else {
			fmt.Println("ok")
		}
	}
}
