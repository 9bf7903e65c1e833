//! The name in a certificate that rustls has already verified.

use yasna::{ASN1Result, BERReader};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
/// The version, the serial number, the algorithm, the issuer and the validity.
const FIELDS_BEFORE_SUBJECT: usize = 5;

/// The first common name of the certificate's subject.
pub fn common_name(certificate: &[u8]) -> Option<Vec<u8>> {
    let signed = fields(certificate).ok()?.into_iter().next()?;
    let subject = fields(&signed).ok()?.into_iter().nth(FIELDS_BEFORE_SUBJECT)?;
    let attribute = |reader: BERReader<'_, '_>| {
        reader.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
    };
    let sets = yasna::parse_der(&subject, |sets| {
        sets.collect_sequence_of(|set| set.collect_set_of(attribute))
    });
    let (_, name) =
        sets.ok()?.into_iter().flatten().find(|(id, _)| *id.components() == COMMON_NAME)?;
    Some(name.value().to_vec())
}

fn fields(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |fields| fields.collect_sequence_of(|field| field.read_der()))
}
