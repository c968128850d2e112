package wire

import (
	"bytes"
	"cmp"
	"fmt"
)

const maxReplyDepth = 128

// AppendRequest encodes a command at the end of out, as a client sends it.
func AppendRequest[T string | []byte](out []byte, args ...T) []byte {
	return Bulks(args).Append(out, RESP2)
}

// Reply reads a server's next reply, in either protocol. A string of over MaxRequestBytes is skipped,
// and gives ErrTooLarge once the whole reply has been read.
func (r *Reader) Reply() (Reply, error) {
	var skipped error
	reply, err := r.reply(0, &skipped)
	return reply, cmp.Or(err, skipped)
}

func (r *Reader) reply(depth int, skipped *error) (Reply, error) {
	line, err := r.line()
	if err != nil {
		return Reply{}, err
	}
	if len(line) == 0 || depth > maxReplyDepth {
		return Reply{}, ProtocolError("invalid reply")
	}
	reply := Reply{Kind: Kind(line[0])}
	n, isNumber := ParseInteger(line[1:])
	switch kind := reply.Kind; {
	case kind == KindNull, kind == KindBulk && n == -1:
		return Null, nil
	case kind == KindArray && n == -1:
		return NullArray, nil
	case kind == KindStatus, kind == KindError, kind == KindDouble:
		reply.Text = bytes.Clone(line[1:])
	case kind == KindBoolean:
		reply.Number = Flag(string(line) == "#t").Number
	case kind == KindInteger && isNumber:
		reply.Number = n
	case !isNumber || n < 0 || n > maxDeclaredBytes:
		err = ProtocolError(fmt.Sprintf("invalid reply %.32q", line))
	case kind == KindBulk, kind == KindVerbatim:
		r.keptBytes, r.skipping = 0, nil
		if reply.Text, err = r.bulk(int(n)); kind == KindVerbatim {
			_, reply.Text, _ = bytes.Cut(reply.Text, []byte(":"))
		}
		*skipped = cmp.Or(*skipped, r.skipping)
	case kind == KindArray, kind == KindSet, kind == KindMap:
		if kind == KindMap {
			n *= 2
		}
		for ; n > 0 && err == nil; n-- {
			var item Reply
			item, err = r.reply(depth+1, skipped)
			reply.Items = append(reply.Items, item)
		}
	default:
		err = ProtocolError(fmt.Sprintf("invalid reply %.32q", line))
	}
	return reply, err
}
