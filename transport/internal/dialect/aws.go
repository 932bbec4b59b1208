package dialect

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"net/http"
	"strings"
)

// awsCodes lists the codes that say more than their status does.
var awsCodes = map[string]Meaning{
	"BandwidthLimitExceeded":                 Throttled,
	"EC2ThrottledException":                  Throttled,
	"LimitExceededException":                 Throttled,
	"PriorRequestNotComplete":                Throttled,
	"ProvisionedThroughputExceededException": Throttled,
	"RequestLimitExceeded":                   Throttled,
	"RequestThrottled":                       Throttled,
	"RequestThrottledException":              Throttled,
	"SlowDown":                               Throttled,
	"ThrottledException":                     Throttled,
	"Throttling":                             Throttled,
	"ThrottlingException":                    Throttled,
	"TooManyRequestsException":               Throttled,

	"RequestTimeout":          Faulted,
	"RequestTimeoutException": Faulted,

	"TransactionInProgressException": InProgress,

	"IdempotentParameterMismatch":          KeyReused,
	"IdempotentParameterMismatchException": KeyReused,
}

func aws(a Answer) Reading {
	if a.StatusCode == http.StatusOK && mayFailAfter200(a.Request) {
		start, whole := a.Start()
		if root, _ := xmlError(start); root == "Error" {
			return means(Faulted)
		} else if root == "" {
			return cutUnless(whole)
		}
	}
	if a.StatusCode < 400 {
		return Reading{}
	}
	for _, name := range []string{"X-Amzn-Errortype", "X-Amzn-Query-Error"} {
		if meaning, known := awsCodes[bareCode(a.Header.Get(name))]; known {
			return means(meaning)
		}
	}
	start, whole := a.Start()
	members, _ := objectIn(start, whole)
	_, inXML := xmlError(start)
	return means(awsCodes[bareCode(cmp.Or(member[string](members, "__type"), member[string](members, "code"), member[string](members, "Code"), inXML))])
}

// mayFailAfter200 recognises the calls for which S3 sends its status before the
// work is done: a copy, and the completion of an upload.
func mayFailAfter200(req *http.Request) bool {
	return req.Header.Get("X-Amz-Copy-Source") != "" || req.Method == http.MethodPost && req.URL.Query().Has("uploadId")
}

// bareCode drops the namespace before a code, and the URL or the blame after it.
func bareCode(code string) string {
	if end := strings.IndexAny(code, ":;"); end >= 0 {
		code = code[:end]
	}
	return strings.TrimSpace(code[strings.LastIndexByte(code, '#')+1:])
}

// xmlError returns the name of a document's root, and the text of its first Code.
func xmlError(start []byte) (root, code string) {
	decoder := xml.NewDecoder(bytes.NewReader(start))
	for {
		token, err := decoder.Token()
		if err != nil {
			return root, ""
		}
		if element, ok := token.(xml.StartElement); ok {
			if root = cmp.Or(root, element.Name.Local); element.Name.Local == "Code" {
				token, _ = decoder.Token()
				text, _ := token.(xml.CharData)
				return root, string(text)
			}
		}
	}
}
